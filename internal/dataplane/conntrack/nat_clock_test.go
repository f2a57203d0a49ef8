//go:build linux

package conntrack_test

import (
	"encoding/binary"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
)

// One CPU can update a NAT entry after another CPU has read the clock. The second CPU then sees a negative idle time,
// which must not count as expired. Setting the clock back reproduces that order.
func TestNATEntryWithFutureTimestampStaysLive(t *testing.T) {
	t.Parallel()
	fixture := dataplanetest.NewDeterministic(t, dataplanetest.AmpleMaxFlows, 1)
	service := dataplanetest.NewService(t, dataplanetest.TCPAddress, dataplanetest.BackendA)
	service.Mode = spec.NAT
	fixture.MustInstall(service)
	flow := dataplanetest.NewFlow(service.Address, 0)
	mustGetSNATPort := func(flags dataplanetest.TCPFlags) uint16 {
		t.Helper()
		const sourcePortOffset = 14 + 20 // The Ethernet header and the IPv4 header precede the port.
		verdict, frame := fixture.RunFrame(flow.BuildFrame(flags, 0))
		if verdict != xdp.VerdictTransmit {
			t.Fatalf("verdict = %d, expected %d", verdict, xdp.VerdictTransmit)
		}
		return binary.BigEndian.Uint16(frame[sourcePortOffset:])
	}

	expected := mustGetSNATPort(dataplanetest.SYN)
	fixture.AdvanceClock(-1)

	if actual := mustGetSNATPort(dataplanetest.ACK); actual != expected {
		t.Errorf("the connection's SNAT port changed from %d to %d", expected, actual)
	}
}
