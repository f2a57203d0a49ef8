// Package e2e tests the built lbctl binary as its users run it, with real sockets in network namespaces.
//
// The tests need root. The fixture_*_test.go files hold the shared fixtures: testEnv is one balancer in a lab
// network, and testCluster is several. These environment variables configure a run:
//
//	LBCTL_BINARY     the binary under test, which may be built with -race; if unset, the tests build one
//	LBCTL_TEST_LONG  1 selects the long form: more connections, the packages and the Linux 6.1 guest
//	LBCTL_TEST_DIST  the output directory of "make dist", for the package tests
package e2e
