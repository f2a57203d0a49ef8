//go:build linux

package wire

import (
	"encoding/gob"
	"fmt"
	"io"
)

// ProtocolVersion is the protocol version that this release writes, and the latest that it reads.
//
// The first message of a stream states the sender's version and the oldest version that can read the stream. A stream
// that states neither, as release 0.1.0 writes it, is version 1. A later version must follow these rules:
//   - It may add fields and message kinds, which an older reader skips.
//   - It must raise the minimum reader version if skipping them would be wrong, or if a field changes its meaning.
//   - Its first message must remain decodable as version 1, so that an older reader can report the mismatch.
const ProtocolVersion = 1

// minReaderVersion is the oldest protocol version that can read this release's streams.
const minReaderVersion = 1

// An UnsupportedVersionError reports a stream that only a later release can read.
type UnsupportedVersionError struct {
	// Release is the sender's lbctl version.
	Release string
	// SenderVersion is the sender's protocol version, and MinReaderVersion the oldest that can read its stream.
	SenderVersion, MinReaderVersion uint32
}

func (e *UnsupportedVersionError) Error() string {
	return fmt.Sprintf(
		"lbctl %s sends cluster protocol version %d and requires version %d or later, but this node has version %d",
		e.Release, e.SenderVersion, e.MinReaderVersion, ProtocolVersion)
}

// An Encoder writes the messages of one stream.
type Encoder struct{ gob *gob.Encoder }

// NewEncoder returns an encoder that writes a new stream to w.
func NewEncoder(w io.Writer) *Encoder { return &Encoder{gob: gob.NewEncoder(w)} }

// Encode writes message to the stream.
func (e *Encoder) Encode(message Message) error {
	if err := e.gob.Encode(encodeV1Message(message)); err != nil {
		return fmt.Errorf("write cluster message: %w", err)
	}
	return nil
}

// A Decoder reads the messages of one stream.
type Decoder struct{ gob *gob.Decoder }

// NewDecoder returns a decoder that reads a stream from r.
func NewDecoder(r io.Reader) *Decoder { return &Decoder{gob: gob.NewDecoder(r)} }

// Decode reads the next message, without validating its values. The error wraps [io.EOF] at the end of the stream, and
// is an [*UnsupportedVersionError] if this release cannot read the stream. Decode must not be called after an error.
func (d *Decoder) Decode() (Message, error) {
	var serialized v1Message
	if err := d.gob.Decode(&serialized); err != nil {
		return Message{}, fmt.Errorf("read cluster message: %w", err)
	}
	return decodeV1Message(serialized)
}
