//go:build linux

package decap_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/testutil"
)

const ethernetHeaderSize = 14

// The ECN codepoints.
const (
	ecnNotECT = 0
	ecnECT1   = 1
	ecnECT0   = 2
	ecnCE     = 3
)

func TestDecapsulationPreservesVLANTags(t *testing.T) {
	runForEachTunnel(t, func(b *backendHost, packet tunnelPacket) {
		for _, packet.vlanIDs = range [][]uint16{nil, {100}, {100, 200}} {
			for _, packet.payloadSize = range []int{26, 27, 1400, 3500, 8900} {
				for _, packet.editOuter = range []headerEditor{nil, addOptions} {
					b.expectDecapsulated(packet)
				}
			}
		}
	})
}

func TestECNFollowsRFC6040(t *testing.T) {
	const drop = 0xff
	// This is figure 4 of RFC 6040. The key is the inner codepoint, and the columns are outerCodepoints.
	outerCodepoints := [4]uint8{ecnNotECT, ecnECT0, ecnECT1, ecnCE}
	expectedCodepoints := map[uint8][4]uint8{
		ecnNotECT: {ecnNotECT, ecnNotECT, ecnNotECT, drop},
		ecnECT0:   {ecnECT0, ecnECT0, ecnECT1, ecnCE},
		ecnECT1:   {ecnECT1, ecnECT1, ecnECT1, ecnCE},
		ecnCE:     {ecnCE, ecnCE, ecnCE, ecnCE},
	}
	runForEachTunnel(t, func(b *backendHost, packet tunnelPacket) {
		// The inner DSCP must be preserved, although the outer DSCP differs.
		const outerDSCP = 10
		for _, innerDSCP := range []uint8{0, 46, 63} {
			for innerCodepoint, row := range expectedCodepoints {
				for column, expected := range row {
					packet.inner.trafficClass = innerDSCP<<2 | innerCodepoint
					packet.outer.trafficClass = outerDSCP<<2 | outerCodepoints[column]
					frame := packet.buildFrame()
					if expected == drop {
						b.expectDropped(frame, outcomeCongested)
						continue
					}
					packet.inner.trafficClass = innerDSCP<<2 | expected
					b.expectResult(frame, packet.buildDecapsulatedFrame(), outcomeDecapsulated)
				}
			}
		}
	})
}

// Varying the IPv4 identification produces every possible value of the header checksum.
func TestCongestionMarkUpdatesTheHeaderChecksum(t *testing.T) {
	t.Parallel()
	b := newBackendHost(t)
	b.mustLoadProgram(trustedPrefixes...)
	packet := newTunnelPacket(false, ipv4, ipv4)
	packet.inner.trafficClass = ecnECT0
	packet.outer.trafficClass = ecnCE
	testutil.Must(t, b.RunInNamespace(func() error {
		for id := range 1 << 16 {
			packet.inner.id = uint16(id)
			marked := packet
			marked.inner.trafficClass = ecnCE
			expected := marked.buildDecapsulatedFrame()
			if _, actual, err := b.runProgram(packet.buildFrame()); err != nil || !bytes.Equal(actual, expected) {
				t.Errorf("output = %x, expected %x", actual, expected)
				return err
			}
		}
		return nil
	}))
}

func TestOtherTrafficIsUnchanged(t *testing.T) {
	// Each of these bit flips makes a GUE packet unrecognizable. distance is the number of bytes from the flipped byte
	// to the start of the inner packet.
	gueBitFlips := []struct {
		distance int
		mask     byte
	}{
		{9, 0x01}, // UDP destination port.
		{4, 0x40}, // GUE variant.
		{4, 0x20}, // Control bit.
		{4, 0x01}, // Header length.
		{3, 0x02}, // Protocol.
		{2, 0x80}, // First flag.
		{1, 0x01}, // Last flag.
	}
	runForEachTunnel(t, func(b *backendHost, packet tunnelPacket) {
		b.expectUnchanged(packet.buildDecapsulatedFrame(), outcomeNone)
		if packet.useGUE {
			for _, flip := range gueBitFlips {
				frame := packet.buildFrame()
				frame[packet.getInnerOffset()-flip.distance] ^= flip.mask
				b.expectUnchanged(frame, outcomeNone)
			}
		}
		for _, packet.editOuter = range []headerEditor{newFragmentEditor(0, true), newFragmentEditor(5, false)} {
			b.expectUnchanged(packet.buildFrame(), outcomeNone)
		}
	})
}

func TestMalformedInnerPacketsAreDropped(t *testing.T) {
	runForEachTunnel(t, func(b *backendHost, packet tunnelPacket) {
		frame := packet.buildFrame()
		innerOffset := packet.getInnerOffset()
		// A frame that ends within the outer headers is not recognized as a tunnel packet.
		for size := ethernetHeaderSize; size < innerOffset; size++ {
			b.expectUnchanged(frame[:size], outcomeNone)
		}
		for size := innerOffset; size < innerOffset+packet.inner.family.headerSize; size++ {
			b.expectDropped(frame[:size], outcomeMalformed)
		}
		frame[innerOffset] ^= 0x20 // Swaps the IP versions 4 and 6.
		b.expectDropped(frame, outcomeMalformed)
	})
}

// mutateFrame returns a copy of seed that is possibly truncated, and has one to three flipped bits.
func mutateFrame(random *rand.Rand, seed []byte) []byte {
	frame := bytes.Clone(seed)
	frame = frame[:min(len(frame), ethernetHeaderSize+random.IntN(4*len(frame)))]
	for range 1 + random.IntN(3) {
		frame[random.IntN(len(frame))] ^= 1 << random.IntN(8)
	}
	return frame
}

// isDecapsulationOf reports whether output is frame without some headers. Only the EtherType and the start of the
// inner header, which has the ECN field and the checksum, may differ.
func isDecapsulationOf(output, frame []byte) bool {
	const macAddressesSize = 12
	const maxL2Length = 22
	const mutablePrefixSize = maxL2Length + 12
	return len(output) < len(frame) && bytes.HasPrefix(frame, output[:macAddressesSize]) &&
		bytes.HasSuffix(frame, output[mutablePrefixSize:])
}

func TestMutatedFramesAreDecapsulatedUnchangedOrDropped(t *testing.T) {
	t.Parallel()
	b := newBackendHost(t)
	b.mustLoadProgram(trustedPrefixes...)
	var seeds [][]byte
	for _, packet := range listTunnelPackets() {
		seeds = append(seeds, packet.buildFrame())
		packet.vlanIDs = []uint16{1, 2}
		packet.editOuter = addOptions
		seeds = append(seeds, packet.buildFrame())
	}

	random := rand.New(rand.NewPCG(6040, 2003))
	var decapsulatedCount, droppedCount uint64
	testutil.Must(t, b.RunInNamespace(func() error {
		for range 100_000 {
			frame := mutateFrame(random, seeds[random.IntN(len(seeds))])
			verdict, output, err := b.runProgram(frame)
			switch {
			case err != nil:
				return err
			case verdict == xdp.VerdictDrop:
				droppedCount++
			case verdict == xdp.VerdictPass && isDecapsulationOf(output, frame):
				decapsulatedCount++
			case verdict != xdp.VerdictPass || !bytes.Equal(output, frame):
				t.Errorf("frame %x\nhas verdict %d and unexpected output %x", frame, verdict, output)
				return nil
			}
		}
		return nil
	}))

	counts, err := b.readCounters()
	testutil.Must(t, err)
	countedDrops := counts[outcomeMalformed] + counts[outcomeCongested]
	if counts[outcomeDecapsulated] != decapsulatedCount || countedDrops != droppedCount {
		t.Errorf("counters = %v, expected %d decapsulated and %d dropped", counts, decapsulatedCount, droppedCount)
	}
	if min(decapsulatedCount, droppedCount) < 1000 {
		t.Errorf("%d frames were decapsulated and %d dropped, expected 1000 of each", decapsulatedCount, droppedCount)
	}
}
