//go:build stock

// The tests in this file load variants of the XDP program, to check that the verifier of Linux 6.1 accepts them.
// Package e2e/stock runs them in a virtual machine.

package e2e

import (
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
)

func TestGuestVerifierAcceptsCapture(t *testing.T) {
	env := newWebEnv(t, 1)
	capture := env.startCapture(webService, "--client", env.Client.Addr[netlab.IPv4], "-c", 1)
	env.mustConnectAndClose(netlab.IPv4)
	capture.expectExit(exitSuccess)
	expectMatch(t, capture.stdout.String(), "SYN, 74 bytes: forwarded")
}

// The test sends no traffic during the restart, because that would starve the verifier on one emulated CPU.
func TestGuestVerifierAcceptsResizeWithDecap(t *testing.T) {
	env := newEnvForPath(t, l2IPv4, 3)
	conns := env.mustCreateAdoptingSlots()
	env.mustRun("decap", "--interface", "eth0", "--from", env.getBackendIPv4(0))
	env.daemonFlags = []string{"--max-flows", "30000"}
	env.mustKillAndRestartDaemon()
	env.expectConnectionsAlive(conns)
	env.mustRun("decap", "--interface", "eth0", "--remove")
	env.expectConnectionsAlive(conns)
}
