package ipv4frag_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/ip4defrag"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/slowpath/ipv4frag"
)

const (
	minHeaderSize = 20
	// minMTU is the smallest MTU that IPv4 allows. It holds the largest header and eight bytes of payload.
	minMTU = 68
)

var (
	linkHeader = []byte("a link header.")

	// An option is copied into every fragment only if the top bit of its type is set.
	endOfList   = layers.IPv4Option{OptionType: 0}
	noOperation = layers.IPv4Option{OptionType: 1, OptionLength: 1}
	recordRoute = layers.IPv4Option{OptionType: 7, OptionLength: 7, OptionData: []byte{4, 0, 0, 0, 0}}
	security    = layers.IPv4Option{OptionType: 130, OptionLength: 3, OptionData: []byte{0xab}}
	routerAlert = layers.IPv4Option{OptionType: 148, OptionLength: 4, OptionData: []byte{0, 0}}
)

func newHeader(options ...layers.IPv4Option) *layers.IPv4 {
	return &layers.IPv4{
		Version: 4, TOS: 0xb9, Id: 0x1234, TTL: 9, Protocol: layers.IPProtocolUDP,
		SrcIP: net.IP{198, 18, 0, 1}, DstIP: net.IP{203, 0, 113, 1}, Options: options,
	}
}

// mustBuildPacket returns a packet with the given header and a pseudo-random payload.
func mustBuildPacket(t testing.TB, header *layers.IPv4, payloadSize int) []byte {
	t.Helper()
	payload := make([]byte, payloadSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload) // This never fails.
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buffer, options, header, gopacket.Payload(payload)); err != nil {
		t.Fatal(err)
	}
	return buffer.Bytes()
}

func decodePacket(packet []byte) (*layers.IPv4, error) {
	decoded := &layers.IPv4{}
	return decoded, decoded.DecodeFromBytes(packet, gopacket.NilDecodeFeedback)
}

// mustDecodeFragment checks that frame holds a valid fragment of original that fits mtu, and returns the fragment.
func mustDecodeFragment(t *testing.T, frame []byte, original *layers.IPv4, mtu int) *layers.IPv4 {
	t.Helper()
	packet, hasLinkHeader := bytes.CutPrefix(bytes.Clone(frame), linkHeader)
	fragment, err := decodePacket(packet)
	if err != nil || !hasLinkHeader || len(packet) > mtu || int(fragment.Length) != len(packet) {
		t.Fatalf("frame %x is not a valid fragment for MTU %d (error %v)", frame, mtu, err)
	}
	_, checksum := fragment.VerifyChecksum()
	hasOriginalFields := fragment.Version == 4 && fragment.TOS == original.TOS && fragment.Id == original.Id &&
		fragment.TTL == original.TTL && fragment.Protocol == original.Protocol &&
		fragment.NetworkFlow() == original.NetworkFlow()
	if !checksum.Valid || !hasOriginalFields {
		t.Fatalf("a fragment has header %x, but the packet has %x", fragment.Contents, original.Contents)
	}
	return fragment
}

// mustSplit returns the fragments of packet, and checks everything about them except their options.
func mustSplit(t *testing.T, packet []byte, mtu int) (fragments []*layers.IPv4) {
	t.Helper()
	original, err := decodePacket(packet)
	if err != nil {
		t.Fatal(err)
	}
	var payload []byte
	for frame := range ipv4frag.Split(linkHeader, packet, mtu) {
		fragment := mustDecodeFragment(t, frame, original, mtu)
		expectedOffset := int(original.FragOffset)*8 + len(payload)
		payload = append(payload, fragment.Payload...)
		isLast := len(payload) == len(original.Payload)
		expectedFlags := layers.IPv4MoreFragments
		if isLast {
			expectedFlags &= original.Flags
		}
		actualOffset := int(fragment.FragOffset) * 8
		if actualOffset != expectedOffset || fragment.Flags != expectedFlags {
			t.Fatalf("fragment %d has offset %d and flags %v, expected %d and %v",
				len(fragments), actualOffset, fragment.Flags, expectedOffset, expectedFlags)
		}
		if !isLast && int(fragment.Length)+8 <= mtu {
			t.Fatalf("fragment %d has only %d bytes for MTU %d", len(fragments), fragment.Length, mtu)
		}
		fragments = append(fragments, fragment)
	}
	if len(fragments) > 0 && !bytes.Equal(payload, original.Payload) {
		t.Fatalf("the fragments' %d payload bytes differ from the packet's %d", len(payload), len(original.Payload))
	}
	return fragments
}

// mustReassemble passes fragments to gopacket's defragmenter in reverse order, and returns the packet's payload.
func mustReassemble(t *testing.T, fragments []*layers.IPv4) []byte {
	t.Helper()
	defragmenter := ip4defrag.NewIPv4Defragmenter()
	var reassembled *layers.IPv4
	for _, fragment := range slices.Backward(fragments) {
		var err error
		reassembled, err = defragmenter.DefragIPv4(fragment)
		if err != nil {
			t.Fatal(err)
		}
	}
	if reassembled == nil {
		t.Fatalf("%d fragments do not form a complete packet", len(fragments))
	}
	return reassembled.Payload
}

func TestFragmentsReassembleToOriginalPayload(t *testing.T) {
	for _, mtu := range []int{minMTU, 576, 1448, 1479, 1480, 1500} {
		maxPayload := mtu - minHeaderSize
		for _, payloadSize := range []int{1, maxPayload, maxPayload + 1, 2 * maxPayload, 4000, 65535 - minHeaderSize} {
			packet := mustBuildPacket(t, newHeader(), payloadSize)
			fragments := mustSplit(t, slices.Concat(packet, []byte("padding")), mtu)
			if (len(fragments) == 1) != (len(packet) <= mtu) {
				t.Errorf("a packet of %d bytes has %d fragments for MTU %d", len(packet), len(fragments), mtu)
			}
			if !bytes.Equal(mustReassemble(t, fragments), packet[minHeaderSize:]) {
				t.Errorf("a packet of %d bytes reassembles to a different payload for MTU %d", len(packet), mtu)
			}
		}
	}
}

func TestSplittingFragmentPreservesItsOffsetAndFlag(t *testing.T) {
	for _, flags := range []layers.IPv4Flag{0, layers.IPv4MoreFragments} {
		header := newHeader()
		header.Flags = flags
		header.FragOffset = 185
		if fragments := mustSplit(t, mustBuildPacket(t, header, 1480), 1480); len(fragments) != 2 {
			t.Errorf("got %d fragments, expected 2", len(fragments))
		}
	}
}

func TestNonFirstFragmentsKeepOnlyCopiedOptions(t *testing.T) {
	const payloadSize = 2000
	for _, testCase := range []struct {
		options         []layers.IPv4Option
		expectedOptions []byte
	}{
		{[]layers.IPv4Option{recordRoute}, nil},
		{[]layers.IPv4Option{routerAlert}, []byte{148, 4, 0, 0}},
		{
			[]layers.IPv4Option{noOperation, security, recordRoute, noOperation, routerAlert},
			[]byte{130, 3, 0xab, 148, 4, 0, 0, 0},
		},
		{[]layers.IPv4Option{endOfList, routerAlert}, nil},
	} {
		packet := mustBuildPacket(t, newHeader(testCase.options...), payloadSize)
		fragments := mustSplit(t, packet, 576)
		if len(fragments) != 4 {
			t.Fatalf("got %d fragments, expected 4", len(fragments))
		}
		for i, fragment := range fragments {
			expected := testCase.expectedOptions
			if i == 0 {
				expected = packet[minHeaderSize : len(packet)-payloadSize]
			}
			if actual := fragment.Contents[minHeaderSize:]; !bytes.Equal(actual, expected) {
				t.Errorf("fragment %d has options %x, expected %x", i, actual, expected)
			}
		}
	}
}

func TestInvalidInputYieldsNoFragments(t *testing.T) {
	valid := mustBuildPacket(t, newHeader(routerAlert), 100)
	const validHeaderSize = 24
	highOffsetHeader := newHeader()
	highOffsetHeader.FragOffset = 8190
	for name, testCase := range map[string]struct {
		packet []byte
		mtu    int
	}{
		"empty packet":               {nil, minMTU},
		"truncated header":           {valid[:validHeaderSize-2], minMTU},
		"truncated payload":          {valid[:len(valid)-1], minMTU},
		"wrong checksum":             {slices.Concat(valid[:8], []byte{1}, valid[9:]), minMTU},
		"header length of 16 bytes":  {fixChecksum(slices.Concat([]byte{0x44}, valid[1:])), minMTU},
		"total length within header": {fixChecksum(slices.Concat(valid[:2], []byte{0, 23}, valid[4:])), minMTU},
		"MTU too small for a block":  {valid, validHeaderSize + 7},
		"negative MTU":               {valid, -1},
		"fragment offset overflow":   {mustBuildPacket(t, highOffsetHeader, 100), minMTU},
	} {
		for frame := range ipv4frag.Split(linkHeader, testCase.packet, testCase.mtu) {
			t.Errorf("%s: got frame %x, expected none", name, frame)
		}
	}
}

func TestSplitStopsWhenYieldReturnsFalse(t *testing.T) {
	callCount := 0
	frames := ipv4frag.Split(linkHeader, mustBuildPacket(t, newHeader(), 1000), minMTU)
	frames(func([]byte) bool {
		callCount++
		return false
	})
	if callCount != 1 {
		t.Errorf("yield was called %d times, expected 1", callCount)
	}
}

// fixChecksum returns a copy of packet with a correct header checksum, or packet itself if it has no complete header.
func fixChecksum(packet []byte) []byte {
	if len(packet) < minHeaderSize {
		return packet
	}
	fixed := bytes.Clone(packet)
	checksumField := fixed[10:12]
	clear(checksumField)
	header := fixed[:min(len(fixed), int(fixed[0]&0xf)*4)]
	binary.BigEndian.PutUint16(checksumField, gopacket.FoldChecksum(gopacket.ComputeChecksum(header, 0)))
	return fixed
}

func FuzzSplit(f *testing.F) {
	f.Add(mustBuildPacket(f, newHeader(), 100), int16(minMTU))
	f.Add(mustBuildPacket(f, newHeader(noOperation, security, recordRoute, routerAlert), 200), int16(75))
	f.Add(mustBuildPacket(f, newHeader(endOfList, routerAlert), 30), int16(36))
	f.Fuzz(func(t *testing.T, input []byte, mtu int16) {
		packet := fixChecksum(input)
		original := bytes.Clone(packet)
		fragmentCount := 0
		for frame := range ipv4frag.Split(linkHeader, packet, int(mtu)) {
			fragmentCount++
			if size := len(frame) - len(linkHeader); size > int(mtu) || fragmentCount > len(packet)/8 {
				t.Fatalf("fragment %d has %d bytes for MTU %d", fragmentCount, size, mtu)
			}
		}
		if !bytes.Equal(packet, original) {
			t.Fatal("Split modified its input")
		}

		// gopacket is stricter than Split about options, and less strict about lengths.
		decoded, err := decodePacket(packet)
		if err != nil {
			return
		}
		if fragmentCount > 0 {
			mustSplit(t, packet, int(mtu))
			return
		}
		hasExactLength := int(binary.BigEndian.Uint16(packet[2:])) == len(packet)
		if hasExactLength && len(decoded.Payload) > 0 && decoded.FragOffset == 0 && mtu >= minMTU {
			t.Fatal("a valid packet yielded no fragments")
		}
	})
}
