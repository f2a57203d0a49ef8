//go:build linux

package cluster

// An advertisement is a node's description of one service: its backends and the other inputs of its hash table. A slot
// is a bucket of that table. Adoptions lists the slots whose older flows stay with a previous backend. newScenario
// (scenario_test.go) starts a simulated cluster.

import (
	"bytes"
	"encoding/gob"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func mustEncodeAdvertisement(t testing.TB, sent *advertisement) *bytes.Buffer {
	var stream bytes.Buffer
	testutil.Must(t, wire.NewEncoder(&stream).Encode(wire.Message{Advertisement: (*wire.Advertisement)(sent)}))
	return &stream
}

func TestInvalidAdvertisementsAreIgnored(t *testing.T) {
	s := newScenario(t, 1, backendPool[:2]...)
	node := s.nodes[0]
	peerAddress := netip.MustParseAddrPort("10.9.0.2:1")
	s.openConnections(node)
	for defect, introduceDefect := range map[string]func(*advertisement){
		"an unknown hash algorithm": func(a *advertisement) { a.Hash = "future" },
		"no slots":                  func(a *advertisement) { a.SlotCount = 0 },
		"a duplicate backend":       func(a *advertisement) { a.Backends = append(a.Backends, a.Backends[0]) },
		"a negative weight":         func(a *advertisement) { a.Backends[0].Config.Weight = -1 },
		"a slot index out of range": func(a *advertisement) {
			a.Adoptions = []plan.AdoptionGroup{{PreviousOwner: a.Backends[0].Config.Address, Slots: []uint32{1 << 31}}}
		},
	} {
		invalid := newAdvertisement(node.member.services[s.service])
		introduceDefect(invalid)
		receiver, err := openReceiver(node, node, peerAddress, mustEncodeAdvertisement(t, invalid))
		testutil.Must(t, err)
		testutil.Must(t, receiver.receiveMessage())
		if len(node.member.peers[peerAddress].advertisements) > 0 {
			t.Errorf("an advertisement with %s was accepted", defect)
		}
	}
	s.expectNoBrokenConnections(node)
}

func TestPeerWithUnsupportedProtocolVersionCountsAsDisconnected(t *testing.T) {
	s := newScenario(t, 2, backendPool[:2]...)
	node := s.nodes[0]
	upgraded := s.nodes[1]
	s.openConnections(node)
	upgraded.stopDaemon()

	// These types have the serialized names from package wire, which cannot write a later version.
	type futureNodeInfo struct{ ProtocolVersion, MinReaderVersion uint32 }
	type futureMessage struct{ Node *futureNodeInfo }
	var stream bytes.Buffer
	info := futureNodeInfo{ProtocolVersion: wire.ProtocolVersion + 1, MinReaderVersion: wire.ProtocolVersion + 1}
	testutil.Must(t, gob.NewEncoder(&stream).Encode(futureMessage{Node: &info}))
	stream.WriteString("data in a later format")

	err := receiveStream(node, node, upgraded.address, &stream)
	if _, ok := errors.AsType[*wire.UnsupportedVersionError](err); !ok {
		t.Errorf("receiveStream returned %v, expected an UnsupportedVersionError", err)
	}
	if stream.Len() > 0 {
		t.Errorf("%d bytes are unread, expected the stream to be discarded up to its end", stream.Len())
	}
	s.advanceClock(int(disconnectedPeerTimeout / time.Second))
	if len(node.member.peers) > 0 {
		t.Error("the state that the peer sent before its upgrade has not expired")
	}
	unsynced := node.member.GetStatus().UnsyncedPeers
	if len(unsynced) != 1 || !strings.Contains(unsynced[0].Reason, "upgrade this balancer") {
		t.Errorf("the unsynchronized peers are %v, expected one with the advice to upgrade", unsynced)
	}
	s.expectNoBrokenConnections(node)

	// The peer is downgraded again.
	upgraded.mustRestartDaemon()
	s.synchronize()
	if unsynced := node.member.GetStatus().UnsyncedPeers; len(unsynced) > 0 {
		t.Errorf("the unsynchronized peers are %v, expected none", unsynced)
	}
}

// FuzzValidAdvertisementBuildsTable checks that no advertisement that passes validation causes a panic.
func FuzzValidAdvertisementBuildsTable(f *testing.F) {
	for _, hash := range spec.Hashes {
		service := dataplanetest.NewService(f, scenarioServiceAddress, backendPool...)
		service = service.Patched(spec.Patch{Hash: &hash, Slots: new(31)})
		planned := plan.BuildServicePlan(service, plan.NewObservations(), nil)
		planned.Backends[0].SlowStartPercent = 50
		seed := newAdvertisement(&localService{plan: planned})
		seed.Adoptions = []plan.AdoptionGroup{{PreviousOwner: seed.Backends[0].Config.Address, Slots: []uint32{30}}}
		testutil.Must(f, seed.validate())
		f.Add(mustEncodeAdvertisement(f, seed).Bytes())
	}
	f.Fuzz(func(_ *testing.T, stream []byte) {
		message, err := wire.NewDecoder(bytes.NewReader(stream)).Decode()
		received := (*advertisement)(message.Advertisement)
		if err != nil || received == nil || received.validate() != nil {
			return
		}
		plan.NewPeerConstraints(received.SlotCount).AddAdoptions(received.Adoptions)
		if withTable, err := received.buildPlan().WithTable(); err == nil {
			for slot := range received.SlotCount {
				withTable.SlotOwner(slot)
			}
		}
	})
}
