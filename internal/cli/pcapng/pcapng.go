// Package pcapng writes Ethernet frames with comments in the pcapng format, which Wireshark reads.
//
// gopacket has such a writer, but importing it links all of gopacket's decoders and enlarges the binary by a sixth.
package pcapng

import (
	"encoding/binary"
	"io"
	"math"
	"slices"
	"time"
)

// Block types.
const (
	sectionHeaderBlock        = 0x0a0d0d0a
	interfaceDescriptionBlock = 1
	enhancedPacketBlock       = 6
)

// Option codes.
const (
	optionEnd           = 0
	optionComment       = 1
	optionInterfaceName = 2
)

const (
	byteOrderMagic = 0x1a2b3c4d
	// formatVersion is 1.0: the major version is in the low 16 bits, and the minor version in the high 16 bits.
	formatVersion = 1
	// unknownSectionLength fills both halves of the 64-bit section length, which makes it -1.
	unknownSectionLength = math.MaxUint32
	linkTypeEthernet     = 1
	unlimitedSnapLength  = 0
	// blockOverhead is the size in bytes of a block's type and of its two length fields.
	blockOverhead = 12
)

// A Packet is a captured frame.
type Packet struct {
	Time      time.Time
	Interface string
	// Frame holds the captured bytes. Length is the frame's size on the wire, which may be greater.
	Frame   []byte
	Length  int
	Comment string
}

// A Writer writes each block with a single call of Write, so that another process can read the output during the
// capture.
type Writer struct {
	output io.Writer
	// interfaceNames is indexed by pcapng interface ID.
	interfaceNames []string
}

// NewWriter writes the section header to output, and returns a writer of packets.
func NewWriter(output io.Writer) (*Writer, error) {
	writer := &Writer{output: output}
	header := encodeUint32s(byteOrderMagic, formatVersion, unknownSectionLength, unknownSectionLength)
	if err := writer.writeBlock(sectionHeaderBlock, header); err != nil {
		return nil, err
	}
	return writer, nil
}

// WritePacket writes packet, preceded by a description of its interface if this is the first packet from that
// interface.
func (w *Writer) WritePacket(packet Packet) error {
	if !slices.Contains(w.interfaceNames, packet.Interface) {
		header := encodeUint32s(linkTypeEthernet, unlimitedSnapLength)
		options := encodeSingleOption(optionInterfaceName, packet.Interface)
		if err := w.writeBlock(interfaceDescriptionBlock, header, options); err != nil {
			return err
		}
		w.interfaceNames = append(w.interfaceNames, packet.Interface)
	}
	interfaceID := slices.Index(w.interfaceNames, packet.Interface)
	microseconds := packet.Time.UnixMicro()
	header := encodeUint32s(uint32(interfaceID), uint32(microseconds>>32), uint32(microseconds),
		uint32(len(packet.Frame)), uint32(packet.Length))
	options := encodeSingleOption(optionComment, packet.Comment)
	return w.writeBlock(enhancedPacketBlock, header, padTo32Bits(packet.Frame), options)
}

func (w *Writer) writeBlock(blockType uint32, parts ...[]byte) error {
	body := slices.Concat(parts...)
	length := uint32(len(body) + blockOverhead)
	_, err := w.output.Write(slices.Concat(encodeUint32s(blockType, length), body, encodeUint32s(length)))
	return err
}

func encodeUint32s(values ...uint32) []byte {
	var encoded []byte
	for _, value := range values {
		encoded = binary.LittleEndian.AppendUint32(encoded, value)
	}
	return encoded
}

// encodeSingleOption returns an option list that holds one option and the end marker.
func encodeSingleOption(code uint32, value string) []byte {
	codeAndLength := code | uint32(len(value))<<16
	return slices.Concat(encodeUint32s(codeAndLength), padTo32Bits([]byte(value)), encodeUint32s(optionEnd))
}

func padTo32Bits(data []byte) []byte { return slices.Concat(data, make([]byte, -len(data)&3)) }
