//go:build linux

package dataplane_test

import (
	"bytes"
	"math/rand/v2"
	"net/netip"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
)

// This file is a mutation fuzz test of the XDP program in mode nat. TestNATPackets runs it. A natFixture
// (nat_fixture_test.go) is a VIP with a TCP and a UDP service in mode nat.

// For any input, a frame for the host must be unmodified, a frame for a backend must have been addressed to the VIP,
// and a frame for a client must come from the backend of one of that client's connections.
func testNATMutatedFrames(f *natFixture) {
	seeds := f.buildNATFuzzSeeds()
	random := rand.New(rand.NewPCG(3, 4))
	outcomeCounts := map[string]int{}
	for range 10_000 {
		input := mutateSeed(random, seeds)
		// The kernel rejects some short frames, and the checks below apply only to this fixture's VIP.
		if len(input) < minFrameSize || f.concernsOtherVIP(input) {
			continue
		}
		verdict, output := f.RunFrame(input)
		outcome, isAllowed := f.classifyOutcome(input, verdict, output)
		if !isAllowed {
			f.t.Fatalf("verdict %d is not allowed for these frames:\ninput  %.150x\noutput %.150x",
				verdict, input, output)
		}
		outcomeCounts[outcome]++
	}
	if len(outcomeCounts) != 5 {
		f.t.Errorf("the outcomes were %v, expected all 5 that classifyOutcome returns", outcomeCounts)
	}
}

// buildNATFuzzSeeds opens a TCP and a UDP connection, and returns valid frames for both directions of each.
func (f *natFixture) buildNATFuzzSeeds() (frames [][]byte) {
	for _, flow := range f.getFlows(0) {
		conn := f.mustOpen(flow) // conn.inside is the flow after translation.
		for _, direction := range []dataplanetest.Flow{flow, reverseFlow(conn.inside)} {
			ack := newRequest(direction, flagACK, 60)
			packets := append(ack.buildFragments(1, 32),
				ack, ack, // The most common packet has twice the weight.
				ack.withVLANs(1), ack.withOptions(2), ack.withTTL(1),
				newRequestOfSize(direction, 1501), tooBigError(direction))
			for _, packet := range packets {
				frames = append(frames, packet.buildFrame())
			}
		}
	}
	return frames
}

// concernsOtherVIP reports whether a mutation has given frame another test's VIP as its destination, or one of that
// VIP's backends as its source.
func (f *natFixture) concernsOtherVIP(frame []byte) bool {
	_, headers := parseRawFrame(frame)
	if headers.destination == f.vip {
		return false
	}
	_, isFromAnyBackend := f.Observations.NextHops[headers.source]
	return isFromAnyBackend && !f.isOwnBackend(headers.source) || f.isAnyVIP(headers.destination)
}

// classifyOutcome returns a name for the program's result on the input frame. isAllowed is false if that result
// violates the rules of testNATMutatedFrames.
func (f *natFixture) classifyOutcome(input []byte, verdict xdp.Verdict, output []byte) (_ string, isAllowed bool) {
	switch {
	case verdict == xdp.VerdictDrop:
		return "dropped", true
	case verdict == xdp.VerdictPass:
		return "passed", bytes.Equal(output, input)
	case verdict != xdp.VerdictTransmit:
		return "", false
	}
	_, in := parseRawFrame(input)
	outputFrame, out := parseRawFrame(output)
	isToSender := outputFrame.destinationMAC == [6]byte(input[6:])
	switch {
	case isToSender && out.source == in.destination && out.destination == in.source:
		return "answered", true
	case out.totalLength != in.totalLength:
		return "", false
	case in.destination == f.vip && f.isOwnBackend(out.destination):
		return "request", outputFrame.destinationMAC == dataplanetest.DefaultNextHop(out.destination).MAC
	case in.isICMP() && f.isAnyVIP(out.source), out.source == f.vip && f.isOwnBackend(in.source):
		return "reply", f.isReplyForClient(in, out.destination)
	}
	return "", false
}

// isReplyForClient reports whether a packet from the backend side belongs to a connection of client.
func (f *natFixture) isReplyForClient(reply rawHeaders, client netip.Addr) bool {
	if client == f.getClient() {
		return true
	}
	for _, entry := range f.listEntries() {
		hasValidSource := reply.isICMP() || entry.Backend.Addr == reply.source // Any router may send an ICMP error.
		if entry.Client.Addr() == client && entry.SNATSource.Addr() == reply.destination && hasValidSource {
			return true
		}
	}
	return false
}

func (f *packetFixture) isOwnBackend(address netip.Addr) bool {
	return hasBackend(f.tcpService, address) || hasBackend(f.udpService, address)
}

func (d *packetDataplane) isAnyVIP(address netip.Addr) bool {
	for service := range d.services {
		if service.VIP == address {
			return true
		}
	}
	return false
}
