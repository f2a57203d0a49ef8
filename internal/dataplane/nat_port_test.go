//go:build linux

package dataplane_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// These tests cover the allocation of SNAT addresses and ports. A natFixture (nat_fixture_test.go) is a VIP with a TCP
// and a UDP service in mode nat. The outside flow of a connection is its 5-tuple on the client side, and the inside
// flow is its 5-tuple on the backend side. The drop reason nat_full means that no SNAT port or NAT table entry is
// available.

// runSNATTests runs each of tests on a new IPv4 VIP with SNAT, on one shared data plane. It marks t as parallel.
func runSNATTests(t *testing.T, maxFlows int, tests []natTest) {
	t.Parallel()
	d := newPacketDataplane(t, maxFlows)
	for _, test := range tests {
		d.runSubtest(t, test.name, func(t *testing.T) { test.run(d.addNATVIP(t, 4, false)) })
	}
}

func TestSNATPortContention(t *testing.T) {
	runSNATTests(t, packetTestMaxFlows, []natTest{
		{"EvictsClosedThenHalfOpenButNeverOpen", testSNATEvictsClosedThenHalfOpenButNeverOpen},
		{"PortsAreUniqueAcrossCPUs", testSNATPortsAreUniqueAcrossCPUs},
	})
}

func TestSNATSourceSelection(t *testing.T) {
	runSNATTests(t, 100_000, []natTest{
		{"PortReuseRespectsTimeWait", testSNATPortReuseRespectsTimeWait},
		{"AddressesCanChange", testSNATAddressesCanChange},
	})
}

// A new connection takes the port of the oldest closed connection, or else of the oldest half-open one.
func testSNATEvictsClosedThenHalfOpenButNeverOpen(f *natFixture) {
	closedIndexes := []int{3, 1, 4}
	halfOpenIndexes := []int{5, 6, 7}
	f.limitSNATPorts(8)
	conns := f.mustOpenMany(0, 5)
	for _, index := range halfOpenIndexes {
		conns = append(conns, f.mustConnect(f.getTCPFlow(index), emptySYN))
		f.AdvanceClock(1)
	}
	for _, index := range closedIndexes {
		f.mustClose(conns[index])
		f.AdvanceClock(1)
	}
	for i, evictedIndex := range slices.Concat(closedIndexes, halfOpenIndexes) {
		conn := f.mustOpen(f.getTCPFlow(100 + i))
		if expected := conns[evictedIndex].inside; conn.inside != expected {
			f.t.Fatalf("new connection %d was translated to %v, expected %v", i, conn.inside, expected)
		}
		conns[evictedIndex] = conn
	}
	f.AdvanceClock(600)
	f.expectDropped("nat_full", emptySYN(f.getTCPFlow(200)))
	f.expectTranslated(conns...)
	if actual := f.ReadTrackingCounters(f.tcpService.Address).PacketsUnrecorded; actual != 1 {
		f.t.Errorf("%d packets were counted as having got no table entry, expected 1", actual)
	}
}

// buildTimestampOptions returns TCP options in which a timestamp follows other options.
func buildTimestampOptions(timestamp uint32) []layers.TCPOption {
	valueAndEcho := binary.BigEndian.AppendUint64(nil, uint64(timestamp)<<32)
	return []layers.TCPOption{
		{OptionType: layers.TCPOptionKindMSS, OptionData: []byte{8, 8}},
		{OptionType: layers.TCPOptionKindNop},
		{OptionType: layers.TCPOptionKindTimestamps, OptionData: valueAndEcho},
	}
}

// A backend accepts a SYN for a connection in TIME-WAIT only if the SYN's timestamp, or else its sequence number, is
// greater than the last such value of the old connection. The program must prefer an SNAT port for which that is true.
func testSNATPortReuseRespectsTimeWait(f *natFixture) {
	const connectionCount = 1000
	const maxRejectedCount = 20 // A random choice of ports would give 500.
	f.limitSNATPorts(16)
	random := rand.New(rand.NewPCG(5, 6))
	flowIndex := 0
	for _, hasTimestamps := range []bool{true, false} {
		lastValues := map[dataplanetest.Flow]uint32{}
		rejectedCount := 0
		f.AdvanceClock(100)
		for range connectionCount {
			flowIndex++
			seq := random.Uint32()
			comparedValue := seq
			var options []layers.TCPOption
			if hasTimestamps {
				comparedValue = random.Uint32()
				options = buildTimestampOptions(comparedValue)
			}
			conn := f.mustConnect(f.getTCPFlow(flowIndex), newSegmentTemplate(flagSYN, seq, 0, options...))
			f.mustCompleteHandshake(conn)
			if last, isReused := lastValues[conn.inside]; isReused && int32(comparedValue-last) <= 0 {
				rejectedCount++
			}
			f.mustSendReply(conn, emptyFIN)
			f.mustSendRequest(conn, newSegmentTemplate(flagFIN|flagACK, seq, 0, options...))
			lastValues[conn.inside] = comparedValue
		}
		if rejectedCount > maxRejectedCount {
			f.t.Errorf("with hasTimestamps %t, a backend would reject %d of %d SYNs, expected at most %d",
				hasTimestamps, rejectedCount, connectionCount, maxRejectedCount)
		}
	}
}

func testSNATAddressesCanChange(f *natFixture) {
	const portCount = 10
	f.limitSNATPorts(portCount)
	addresses := dataplanetest.AddressRange("192.0.2.10", 4)
	// Without configured addresses, the source is the balancer's address on the route to the backend.
	connsBySource := map[netip.Addr][]natConnection{dataplanetest.Source4: f.mustOpenMany(0, portCount)}
	exhaustPorts := func(firstIndex, count int) {
		f.t.Helper()
		for _, conn := range f.mustOpenMany(firstIndex, count) {
			connsBySource[conn.getSource()] = append(connsBySource[conn.getSource()], conn)
		}
		f.expectDropped("nat_full", emptySYN(f.getTCPFlow(999)))
	}
	f.Must(f.Conntrack.SetSNATAddresses([]netip.Addr{addresses[0], addresses[1], addresses[2], dataplanetest.Source6}))
	exhaustPorts(100, 3*portCount)

	// The fourth address replaces the first, and must not inherit its connections.
	f.Must(f.Conntrack.SetSNATAddresses([]netip.Addr{addresses[3], addresses[2], addresses[1]}))
	exhaustPorts(200, portCount)
	for _, source := range append(addresses[1:], dataplanetest.Source4) {
		f.expectTranslated(connsBySource[source]...)
		if actual := len(connsBySource[source]); actual != portCount {
			f.t.Errorf("SNAT address %s has %d connections, expected %d", source, actual, portCount)
		}
	}
	connOfRemovedAddress := connsBySource[addresses[0]][0]
	f.expectNoEntry(connOfRemovedAddress)
	f.expectDropped("nat_full", emptyACK(connOfRemovedAddress.outside))

	f.Must(f.Conntrack.SetSNATAddresses(nil))
	f.mustOpen(f.getUDPFlow(0))
	f.editNextHops(func(nextHop *plan.NextHop) { nextHop.Source = addresses[0] })
	if actual := f.mustOpen(f.getUDPFlow(0)).getSource(); actual != addresses[0] {
		f.t.Errorf("after the route's source changed, the flow's source is %s, expected %s", actual, addresses[0])
	}
}

// The test opens and closes connections at random. Each open connection must keep working, so no other connection may
// get its translated 5-tuple.
func TestSNATPortsAreUnique(t *testing.T) {
	t.Parallel()
	f := newSNATFixture(t, 200)
	f.Conntrack.SetSNATPorts(dataplanetest.PortRange(2000, 30))
	f.Must(f.Conntrack.SetSNATAddresses(dataplanetest.AddressRange("192.0.2.10", 2)))
	services := []spec.Address{f.tcpService.Address, f.addServiceWithSameBackends()}
	random := rand.New(rand.NewPCG(7, 8))
	openConns := map[dataplanetest.Flow]natConnection{}
	isInsideFlowOpen := map[dataplanetest.Flow]bool{}
	rejectedCount := 0
	for step := range 15_000 {
		if step%200 == 0 {
			f.AdvanceClock(random.IntN(40))
			f.expectTranslated(slices.Collect(maps.Values(openConns))...)
		}
		if step%5000 == 0 {
			f.RunMaintenance()
		}
		flow := dataplanetest.NewFlow(services[random.IntN(2)], random.IntN(300))
		if conn, isOpen := openConns[flow]; isOpen {
			if random.IntN(2) == 0 {
				f.mustClose(conn)
				delete(openConns, flow)
				delete(isInsideFlowOpen, conn.inside)
			}
			continue
		}
		flags := []dataplanetest.TCPFlags{flagSYN, flagSYN, flagSYN, flagACK}[random.IntN(4)]
		conn, isAccepted := f.tryConnect(flow, newFlagsTemplate(flags))
		switch {
		case !isAccepted:
			rejectedCount++
		case isInsideFlowOpen[conn.inside]:
			t.Fatalf("step %d: connection %v got the translated 5-tuple of an open connection", step, conn)
		case flags == flagSYN && random.IntN(3) > 0:
			openConns[flow] = f.mustCompleteHandshake(conn)
			isInsideFlowOpen[conn.inside] = true
		}
	}
	if rejectedCount == 0 {
		t.Error("no connection was rejected, so the test never exhausted the SNAT ports")
	}
}

// A concurrentNATClient runs frames without the fixture's state, so that each goroutine can have one.
type concurrentNATClient struct {
	program *ebpf.Program
	output  []byte
}

// translatePacket returns the 5-tuple with which the program transmits packet.
func (c concurrentNATClient) translatePacket(packet ipPacket) (dataplanetest.Flow, error) {
	run := ebpf.RunOptions{Data: packet.buildFrame(), DataOut: c.output}
	verdict, err := c.program.Run(&run)
	if err != nil {
		return dataplanetest.Flow{}, err
	}
	if xdp.Verdict(verdict) != xdp.VerdictTransmit {
		return dataplanetest.Flow{}, fmt.Errorf("the verdict is %d, expected XDP_TX", verdict)
	}
	return parseFlow(run.DataOut), nil
}

// runConnection opens and closes a connection, and checks that its translation stays the same.
func (c concurrentNATClient) runConnection(outside dataplanetest.Flow) error {
	inside, err := c.translatePacket(emptySYN(outside))
	if err != nil {
		return fmt.Errorf("send the SYN of %v: %w", outside, err)
	}
	for i, step := range []struct {
		packet   ipPacket
		expected dataplanetest.Flow
	}{
		{newSegmentTemplate(flagSYN|flagACK, 7, 1)(reverseFlow(inside)), reverseFlow(outside)},
		{newSegmentTemplate(flagACK, 1, 8)(outside), inside},
		{emptyFIN(reverseFlow(inside)), reverseFlow(outside)},
		{emptyFIN(outside), inside},
	} {
		actual, err := c.translatePacket(step.packet)
		if err != nil {
			return fmt.Errorf("send segment %d of %v: %w", i+2, outside, err)
		}
		if actual != step.expected {
			return fmt.Errorf("segment %d of %v was translated to %v, expected %v", i+2, outside, actual, step.expected)
		}
	}
	return nil
}

// With only 12 ports, two CPUs often try to allocate the same port at the same time.
func testSNATPortsAreUniqueAcrossCPUs(f *natFixture) {
	f.limitSNATPorts(12)
	var group sync.WaitGroup
	for clientIndex := range 2 {
		client := concurrentNATClient{program: f.Loader.Program(), output: make([]byte, 512)}
		group.Go(func() {
			for i := range chooseSize(5000, 15_000) {
				if err := client.runConnection(f.getTCPFlow(clientIndex*dataplanetest.FlowsPerClient + i)); err != nil {
					f.t.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
}
