// Package quiclb generates QUIC connection IDs from which a load balancer can read a connection's server, even after
// the client's address has changed.
//
// The IDs have the unencrypted format of QUIC-LB (draft-ietf-quic-load-balancers): an octet with a config ID and the
// length of the rest, the server ID, and a random nonce. Anyone on the path can read the server ID.
//
// A quic-go server behind an lbctl service with affinity quic needs only this:
//
//	config := quiclb.Config{ServerID: quiclb.ServerID(ownAddress, quiclb.DefaultServerIDLength)}
//	generator, err := quiclb.NewGenerator(config, quic.ConnectionIDFromBytes)
//	...
//	transport := &quic.Transport{Conn: conn, ConnectionIDGenerator: generator}
package quiclb

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/netip"
	"slices"
)

// These limits come from the draft. Lengths are in bytes. Config ID 7 is reserved for unroutable IDs.
const (
	MaxConfigID       = 6
	MaxServerIDLength = 15
	MinNonceLength    = 4

	maxConnectionIDLength = 20
	// The first octet holds the config ID in its high bits, and the length in its low lengthBits bits.
	lengthBits = 5
)

// The default lengths are in bytes.
const (
	// DefaultServerIDLength is the length of an IPv4 address.
	DefaultServerIDLength = 4
	// DefaultNonceLength makes it unlikely that any two of a server's IDs are the same.
	DefaultNonceLength = 8
)

// ServerID returns lbctl's default server ID for a backend, which is a suffix of its address. length is the size of
// that suffix in bytes, and must be from 1 to [MaxServerIDLength].
func ServerID(backend netip.Addr, length int) []byte {
	bytes := backend.As16()
	return bytes[len(bytes)-length:]
}

// A Config describes the connection IDs that a server issues.
type Config struct {
	// ID is the config ID, which must equal the quic_config setting of the lbctl service.
	ID       int
	ServerID []byte
	// NonceLength need not match any setting of the balancer. 0 means [DefaultNonceLength], or the longest nonce that
	// fits if that is shorter.
	NonceLength int
}

// A Generator makes connection IDs of type T. It is safe for concurrent use.
type Generator[T any] struct {
	// template is a connection ID whose nonce, from nonceOffset on, is zero.
	template    []byte
	nonceOffset int
	convert     func([]byte) T
}

// NewGenerator returns a generator that passes each new ID to convert, which may retain the slice. With
// quic.ConnectionIDFromBytes as convert, the generator implements quic.ConnectionIDGenerator.
func NewGenerator[T any](config Config, convert func([]byte) T) (*Generator[T], error) {
	maxNonceLength := maxConnectionIDLength - 1 - len(config.ServerID)
	nonceLength := cmp.Or(config.NonceLength, min(DefaultNonceLength, maxNonceLength))
	switch {
	case config.ID < 0 || config.ID > MaxConfigID:
		return nil, fmt.Errorf("quiclb: config ID %d; expected 0 to %d", config.ID, MaxConfigID)
	case len(config.ServerID) < 1 || len(config.ServerID) > MaxServerIDLength:
		return nil, fmt.Errorf("quiclb: server ID of %d bytes; expected 1 to %d",
			len(config.ServerID), MaxServerIDLength)
	case nonceLength < MinNonceLength || nonceLength > maxNonceLength:
		return nil, fmt.Errorf("quiclb: nonce of %d bytes; with this server ID, expected from %d to %d",
			nonceLength, MinNonceLength, maxNonceLength)
	}
	firstOctet := byte(config.ID<<lengthBits | (len(config.ServerID) + nonceLength))
	return &Generator[T]{
		template:    slices.Concat([]byte{firstOctet}, config.ServerID, make([]byte, nonceLength)),
		nonceOffset: 1 + len(config.ServerID),
		convert:     convert,
	}, nil
}

// GenerateConnectionID returns a new ID. The error is always nil.
func (g *Generator[T]) GenerateConnectionID() (T, error) {
	id := slices.Clone(g.template)
	_, err := rand.Read(id[g.nonceOffset:])
	return g.convert(id), err
}

// ConnectionIDLen returns the length of every ID.
func (g *Generator[T]) ConnectionIDLen() int { return len(g.template) }

// Routes reports whether the connection ID id has c's config ID and server ID.
func (c Config) Routes(id []byte) bool {
	return len(id) > len(c.ServerID) && int(id[0]>>lengthBits) == c.ID &&
		slices.Equal(id[1:][:len(c.ServerID)], c.ServerID)
}
