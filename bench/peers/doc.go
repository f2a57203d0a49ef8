// Package peers benchmarks lbctl's hashing libraries against other Go libraries. It is a separate module, so that
// those libraries do not become dependencies of lbctl.
//
//	go test -bench . -short
//
// Without -short, the benchmarks also build buraksezer/consistent with 10,000 nodes, which takes minutes.
package peers
