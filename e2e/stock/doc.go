// Package stock runs end-to-end tests on the oldest kernel that lbctl supports, Debian's Linux 6.1, under qemu.
// That checks the BPF programs against its verifier, and lbctl's packets against its tunnel, VLAN and bond devices.
//
// The tests themselves are in package e2e. Those that run only in the guest have the build tag "stock". This
// package does not need root:
//
//	.ci/fetch-kernel DIR
//	LBCTL_TEST_LONG=1 LBCTL_TEST_KERNEL=DIR go test -v ./e2e/stock
package stock
