// Package bench contains the benchmarks of hash lookups, table construction and the XDP data path. `make bench` runs
// them together with the control plane's benchmarks, and prints one table.
//
// The data path benchmarks require root. BenchmarkNATPeers is not part of `make bench`, and requires nginx, wrk,
// HAProxy and nftables. Comparisons with other hashing libraries are in the separate module bench/peers.
package bench
