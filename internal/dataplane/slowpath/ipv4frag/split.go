// Package ipv4frag splits IPv4 packets into fragments (RFC 791).
package ipv4frag

import (
	"encoding/binary"
	"iter"
	"slices"
)

// The size of an IPv4 header without options, and the byte offsets of its fields.
const (
	minHeaderSize       = 20
	totalLengthOffset   = 2
	fragmentFieldOffset = 6
	checksumOffset      = 10
)

// The 16-bit fragment field holds the flags and the fragment offset, which counts blocks of blockSize bytes.
const (
	moreFragmentsFlag  = 0x2000
	fragmentOffsetMask = 0x1fff
	blockSize          = 8
)

const (
	optionEndOfList   = 0
	optionNoOperation = 1
	// optionCopiedFlag marks the types of the options that every fragment must carry.
	optionCopiedFlag = 0x80
)

// Split returns an iterator over frames that each consist of linkHeader and one fragment of packet, of at most mtu
// bytes. packet may itself be a fragment. Each frame is valid until the next iteration.
//
// The iterator is empty if the packet's header is invalid, or if mtu cannot hold the header and one block of payload.
func Split(linkHeader, packet []byte, mtu int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		header, payload, ok := parsePacket(packet)
		if !ok || mtu < len(header)+blockSize {
			return
		}
		fragmentField := binary.BigEndian.Uint16(header[fragmentFieldOffset:])
		blockOffset := int(fragmentField & fragmentOffsetMask)
		if blockOffset+len(payload)/blockSize > fragmentOffsetMask {
			return
		}
		nonFirstHeader := buildNonFirstHeader(header)
		var frame []byte
		for len(payload) > 0 {
			// The last fragment inherits the packet's flag, because the packet may itself be a fragment.
			size := len(payload)
			flags := fragmentField & moreFragmentsFlag
			if len(header)+size > mtu {
				size = (mtu - len(header)) / blockSize * blockSize
				flags = moreFragmentsFlag
			}
			frame = append(frame[:0], linkHeader...)
			frame = append(frame, header...)
			frame = append(frame, payload[:size]...)
			completeHeader(frame[len(linkHeader):], len(header), flags|uint16(blockOffset))
			if !yield(frame) {
				return
			}
			header = nonFirstHeader
			payload = payload[size:]
			blockOffset += size / blockSize
		}
	}
}

func parsePacket(packet []byte) (header, payload []byte, ok bool) {
	if len(packet) < minHeaderSize {
		return nil, nil, false
	}
	headerSize := int(packet[0]&0xf) * 4
	totalLength := int(binary.BigEndian.Uint16(packet[totalLengthOffset:]))
	if headerSize < minHeaderSize || headerSize > totalLength || totalLength > len(packet) {
		return nil, nil, false
	}
	// The fragments get new checksums, which must not make a corrupt header appear valid.
	if computeChecksum(packet[:headerSize]) != 0 {
		return nil, nil, false
	}
	return packet[:headerSize], packet[headerSize:totalLength], true
}

// buildNonFirstHeader returns a copy of header with only the options that every fragment must carry, padded to a
// multiple of four bytes.
func buildNonFirstHeader(header []byte) []byte {
	result := slices.Clone(header[:minHeaderSize])
	options := header[minHeaderSize:]
	for len(options) > 1 && options[0] != optionEndOfList {
		if options[0] == optionNoOperation {
			options = options[1:]
			continue
		}
		size := int(options[1])
		if size < 2 || size > len(options) {
			break
		}
		if options[0]&optionCopiedFlag != 0 {
			result = append(result, options[:size]...)
		}
		options = options[size:]
	}
	return append(result, make([]byte, -len(result)&3)...)
}

// completeHeader sets the lengths, the fragment field and the checksum in the header of fragment.
func completeHeader(fragment []byte, headerSize int, fragmentField uint16) {
	const version = 4
	fragment[0] = version<<4 | byte(headerSize/4)
	binary.BigEndian.PutUint16(fragment[totalLengthOffset:], uint16(len(fragment)))
	binary.BigEndian.PutUint16(fragment[fragmentFieldOffset:], fragmentField)
	binary.BigEndian.PutUint16(fragment[checksumOffset:], 0)
	binary.BigEndian.PutUint16(fragment[checksumOffset:], computeChecksum(fragment[:headerSize]))
}

// computeChecksum returns the Internet checksum (RFC 1071) of header.
func computeChecksum(header []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(header, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	sum = sum&0xffff + sum>>16
	return ^uint16(sum + sum>>16)
}
