//go:build linux

package dataplane_test

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/testutil"
)

// These tests cover the capacity and the lifetime of the NAT table, a BPF map with one entry for each connection.
// maxFlows sets its size, and nat_full is the drop reason when it has no entry available. A natFixture
// (nat_fixture_test.go) is a VIP with a TCP and a UDP service in mode nat.

func TestNATFloodsEvictNoOpenConnection(t *testing.T) {
	t.Parallel()
	const maxFlows = 1000
	for _, preservesClient := range []bool{false, true} {
		t.Run(fmt.Sprint("preserve_client=", preservesClient), func(t *testing.T) {
			t.Parallel()
			f := newPacketDataplane(t, maxFlows).addNATVIP(t, 4, preservesClient)
			conns := f.mustOpenMany(0, 100)
			flowIndex := len(conns)
			// In the second flood, each SYN is followed by an ACK with a wrong acknowledgment number.
			for _, sendsBadACK := range []bool{false, true} {
				for range 5 * maxFlows {
					flowIndex++
					conn := f.mustConnect(f.getTCPFlow(flowIndex), emptySYN)
					f.mustSendReply(conn, newSegmentTemplate(flagSYN|flagACK, 1<<31, 1))
					if sendsBadACK {
						f.mustSendBothWays(conn, emptyACK)
					}
				}
				f.expectTranslated(conns...)
				conns = append(conns, f.mustOpen(f.getTCPFlow(flowIndex+100_000)))
			}

			// Completed handshakes fill the table, after which new connections are rejected.
			before := f.readCounters()
			var rejectedCount uint64
			for range 2 * maxFlows {
				flowIndex++
				conn, isAccepted := f.tryConnect(f.getTCPFlow(flowIndex), emptySYN)
				if isAccepted {
					conns = append(conns, f.mustCompleteHandshake(conn))
				} else {
					rejectedCount++
				}
			}
			if rejectedCount == 0 || len(conns) < maxFlows {
				t.Errorf("%d connections are open and %d were rejected, expected at least %d and 1",
					len(conns), rejectedCount, maxFlows)
			}
			if actual := f.readCounters().subtract(before)["nat_full"]; actual != rejectedCount {
				t.Errorf("nat_full increased by %d, expected %d", actual, rejectedCount)
			}
			f.expectTranslated(conns...)
		})
	}
}

// mustAcceptFlood sends one segment from each of clientCount addresses, and fails the test unless all are forwarded.
func (f *natFixture) mustAcceptFlood(clientCount int, flags dataplanetest.TCPFlags) {
	f.t.Helper()
	const firstClient = 100 << 24 // This is the address 100.0.0.0.
	frame := f.getTCPFlow(0).BuildFrame(flags, 0)
	for i := range uint32(clientCount) {
		// The checksums become invalid, but the program does not verify them.
		binary.BigEndian.PutUint32(frame[frameOffsetIPv4Source:], firstClient+i)
		verdict, err := f.Loader.Program().Run(&ebpf.RunOptions{Data: frame})
		f.Must(err)
		if xdp.Verdict(verdict) != xdp.VerdictTransmit {
			f.t.Fatalf("client %d got verdict %d, expected XDP_TX; the counters are %v", i, verdict, f.readCounters())
		}
	}
}

// With LBCTL_TEST_LONG=1, the test opens a million connections with the default table size.
func TestNATTableHoldsHalfOfMaxFlows(t *testing.T) {
	t.Parallel()
	maxFlows := chooseSize(100_000, loader.DefaultMaxFlows)
	f := newSNATFixture(t, maxFlows)
	f.Must(f.Conntrack.SetSNATAddresses(dataplanetest.AddressRange("192.0.2.10", 16)))
	f.mustAcceptFlood(maxFlows/2, flagSYN)
	f.RunMaintenance()
	if actual := f.Conntrack.NATStats().HalfOpen; actual != maxFlows/2 {
		t.Errorf("the table has %d half-open connections, expected %d", actual, maxFlows/2)
	}
}

// An ACK without a handshake creates the entry of a closed connection. A client's packet finds its entry through a
// second hash table. For about one flow in 200,000, closed entries occupy every element of that table that the flow may
// use, and the XDP program must evict one of them.
func TestNATRejectsNoFlowBecauseOfClosedEntries(t *testing.T) {
	testutil.RequireLongRun(t)
	t.Parallel()
	newSNATFixture(t, packetTestMaxFlows).mustAcceptFlood(600_000, flagACK)
}

// expectNATTableCount fails the test unless the expected number of NAT tables is pinned.
func (f *natFixture) expectNATTableCount(expected int) {
	f.t.Helper()
	pins, err := filepath.Glob(f.MapPinPath("connections*"))
	f.Must(err)
	if len(pins) != expected {
		f.t.Fatalf("the pinned NAT tables are %v, expected %d tables", pins, expected)
	}
}

// A resize adds a second NAT table. The old table stays until its last connection has ended.
func TestNATConnectionsSurviveRestartResizeAndUpgrade(t *testing.T) {
	t.Parallel()
	d := newPacketDataplane(t, 1000)
	f := d.addNATVIP(t, 4, false)
	fixtures := []*natFixture{f, d.addNATVIP(t, 6, true)}
	var conns []natConnection
	// resumeAndVerify takes over and reinstalls the services, as a restarted daemon does. It then opens more
	// connections, and checks the translation of all of them.
	resumeAndVerify := func(expectedTableCount int) {
		t.Helper()
		d.Must(d.TakeOver(func(*ebpf.Program) error { return nil }))
		f.expectTranslated(conns...)
		for _, fixture := range fixtures {
			fixture.reinstallServices()
		}
		d.FinishMaintenance()
		for _, fixture := range fixtures {
			conns = append(conns, fixture.mustOpenMany(len(conns), 50)...)
		}
		f.expectTranslated(conns...)
		f.expectNATTableCount(expectedTableCount)
		if actual := len(f.listEntries()); actual < len(conns) {
			t.Fatalf("%d connections are listed, expected at least %d", actual, len(conns))
		}
	}
	resumeAndVerify(1)
	oldTableConns := slices.Clone(conns)
	d.Resize(3000)
	resumeAndVerify(2)
	d.ForceUpgrade()
	d.Restart()
	resumeAndVerify(2)

	// A client that reconnects from the same port gets an entry in the new table.
	for i, conn := range oldTableConns {
		f.mustClose(conn)
		conns[i] = f.mustOpen(conn.outside)
	}
	for range 2 {
		d.AdvanceClock(600)
		f.expectTranslated(conns...)
	}
	d.Services.Remove(f.udpService.Address) // A removal schedules a scan, which finds the old table unused.
	resumeAndVerify(1)

	// The table is deleted with the last NAT service, and created again for the next one.
	for address := range d.services {
		d.Services.Remove(address)
	}
	d.FinishMaintenance()
	f.expectNATTableCount(0)
	f.expectNoEntry(conns[0])
	conns = nil
	resumeAndVerify(1)
}
