//go:build linux

package conntrack_test

import (
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
)

// A scenario is a service in the real XDP program whose flows all hash to one slot. The slot's owner, initially
// backendA, is the backend that receives new flows. An adoption is the period after a change of owner in which existing
// flows get entries that keep them on the previous owner.

// These durations are in seconds.
const (
	tcpIdleTimeout = dataplanetest.TCPIdleTimeout
	udpIdleTimeout = dataplanetest.UDPIdleTimeout
	// roundingMargin is how long an adoption outlasts its timeout, because the clock has a resolution of one second.
	roundingMargin = 2
	// adoptionDuration is the time after which a TCP service's adoption has ended.
	adoptionDuration = tcpIdleTimeout + roundingMargin

	// A flow entry in each of these phases is protected from eviction until it has been idle for this long.
	onePacketEvictionDelaySeconds = 10
	halfOpenEvictionDelaySeconds  = 30
	closedEvictionDelaySeconds    = 120
)

const (
	syn = dataplanetest.SYN
	ack = dataplanetest.ACK
	fin = dataplanetest.FIN
	rst = dataplanetest.RST
	// noFlags is for UDP packets.
	noFlags dataplanetest.TCPFlags = 0
)

var (
	backendA = dataplanetest.BackendA
	backendB = dataplanetest.BackendB
	backendC = dataplanetest.BackendC
)

func newTCPScenario(t *testing.T) *dataplanetest.Scenario {
	t.Helper()
	return dataplanetest.NewScenario(t, dataplanetest.TCPAddress, dataplanetest.AmpleMaxFlows)
}

func newUDPScenario(t *testing.T) *dataplanetest.Scenario {
	t.Helper()
	return dataplanetest.NewScenario(t, dataplanetest.UDPAddress, dataplanetest.AmpleMaxFlows)
}

// newOneBucketScenario returns a scenario whose flow table holds only eight entries.
func newOneBucketScenario(t *testing.T, address string) *dataplanetest.Scenario {
	t.Helper()
	return dataplanetest.NewScenario(t, address, dataplanetest.OneBucketMaxFlows)
}

// A backendChange drains, fails or removes backend, and assigns every slot to newOwner.
type backendChange func(s *dataplanetest.Scenario, backend, newOwner netip.Addr)

var (
	drainBackend  backendChange = (*dataplanetest.Scenario).DrainBackend
	failBackend   backendChange = (*dataplanetest.Scenario).FailBackend
	removeBackend backendChange = (*dataplanetest.Scenario).RemoveBackend
)
