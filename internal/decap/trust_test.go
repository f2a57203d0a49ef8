//go:build linux

package decap_test

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/testutil"
)

func TestOnlyTrustedSourcesAreDecapsulated(t *testing.T) {
	runForEachTunnel(t, func(b *backendHost, packet tunnelPacket) {
		const trustedCount = 16
		firstTrusted := packet.outer.family.balancer.Prev()
		packet.outer.source = firstTrusted.Prev()
		b.expectUnchanged(packet.buildFrame(), outcomeUntrustedSource)
		for range trustedCount {
			packet.outer.source = packet.outer.source.Next()
			b.expectDecapsulated(packet)
		}
		packet.outer.source = packet.outer.source.Next()
		b.expectUnchanged(packet.buildFrame(), outcomeUntrustedSource)

		if packet.outer.family == ipv6 {
			// The IPv4-mapped form of a trusted IPv4 address is not trusted.
			packet.outer.source = netip.AddrFrom16(ipv4.balancer.As16())
			b.expectUnchanged(packet.buildFrame(), outcomeUntrustedSource)
		}
	})
}

func TestPrefixMatchesOnlyItsOwnFamily(t *testing.T) {
	t.Parallel()
	b := newBackendHost(t)
	for _, family := range families {
		for _, prefixLength := range []int{0, 13, family.balancer.BitLen()} {
			// Load must accept a prefix that has host bits set, and a duplicate.
			prefix := netip.PrefixFrom(family.balancer, prefixLength)
			b.mustLoadProgram(prefix, prefix)
			for _, packet := range listTunnelPackets() {
				if packet.outer.family == family {
					b.expectDecapsulated(packet)
				} else {
					b.expectUnchanged(packet.buildFrame(), outcomeUntrustedSource)
				}
			}
		}
	}
}

// A backend must not relay inner packets, and must not decapsulate tunnels that it only routes.
func TestOnlyLocalDestinationsAreDecapsulated(t *testing.T) {
	specialAddresses := map[ipFamily][]string{
		ipv4: {"127.0.0.1", "224.0.0.1", "255.255.255.255"},
		ipv6: {"::1", "ff02::1"},
	}
	runForEachTunnel(t, func(b *backendHost, packet tunnelPacket) {
		inTransit := packet
		inTransit.outer.destination = packet.outer.family.remote
		b.expectUnchanged(inTransit.buildFrame(), outcomeForeignAddress)

		family := packet.inner.family
		destinations := []netip.Addr{family.remote, family.balancer}
		for _, address := range specialAddresses[family] {
			destinations = append(destinations, netip.MustParseAddr(address))
		}
		// With these codepoints, the test also detects a change to the ECN field of a rejected packet.
		packet.inner.trafficClass = ecnECT0
		packet.outer.trafficClass = ecnCE
		for _, packet.inner.destination = range destinations {
			b.expectUnchanged(packet.buildFrame(), outcomeForeignAddress)
		}
	})
}

func TestAddedAddressIsDecapsulatedWithAndWithoutForwarding(t *testing.T) {
	t.Parallel()
	b := newBackendHost(t)
	b.mustLoadProgram(trustedPrefixes...)
	for _, packet := range listTunnelPackets() {
		packet.inner.destination = packet.inner.family.remote
		b.expectUnchanged(packet.buildFrame(), outcomeForeignAddress)
	}
	for _, family := range families {
		b.mustAddAddress("lo", netip.PrefixFrom(family.remote, family.remote.BitLen()))
	}
	for _, forwarding := range []string{"1", "0"} {
		b.mustSetForwarding(forwarding)
		for _, packet := range listTunnelPackets() {
			packet.inner.destination = packet.inner.family.remote
			b.expectDecapsulated(packet)
		}
	}
}

// The kernel never forwards a packet from a link-local source. The program must not cache that result as proof that
// the destination is local.
func TestLinkLocalSourceDoesNotPoisonTheTrustCache(t *testing.T) {
	linkLocal := map[ipFamily]string{ipv4: "169.254.0.1", ipv6: "fe80::1"}
	runForEachTunnel(t, func(b *backendHost, packet tunnelPacket) {
		packet.inner.destination = packet.inner.family.remote
		unroutable := packet
		unroutable.inner.source = netip.MustParseAddr(linkLocal[packet.inner.family])
		// The cache lasts one jiffy on one CPU, so a single attempt might miss it.
		for range 20 {
			b.mustRunProgram(unroutable.buildFrame())
			b.expectUnchanged(packet.buildFrame(), outcomeForeignAddress)
		}
	})
}

// waitForNextJiffy waits for a tick of the coarse clock, which advances once per jiffy.
func waitForNextJiffy(t *testing.T) {
	t.Helper()
	readCoarseClock := func() (now unix.Timespec) {
		testutil.Must(t, unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &now))
		return now
	}
	start := readCoarseClock()
	testutil.WaitUntil(t, "the next jiffy starts", func() bool { return readCoarseClock() != start })
}

func TestRemovedAddressIsNotDecapsulated(t *testing.T) {
	t.Parallel()
	b := newBackendHost(t)
	b.mustLoadProgram(trustedPrefixes...)
	packet := newTunnelPacket(false, ipv4, ipv4)
	b.expectDecapsulated(packet)

	loopback, err := b.getInterface("lo").Link()
	testutil.Must(t, err)
	testutil.Must(t, b.Netlink.AddrDel(loopback, &netlink.Addr{IPNet: netlink.NewIPNet(ipv4.vip.AsSlice())}))
	waitForNextJiffy(t) // The trust cache expires then.
	b.expectUnchanged(packet.buildFrame(), outcomeForeignAddress)
}
