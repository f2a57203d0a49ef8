package plan

import (
	"encoding/binary"
	"fmt"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/spec"
)

// A fingerprint is a digest of a service's hash table: of which backend owns each slot (table entry).
// Cluster nodes compare fingerprints, so their computation must not change.

// A BackendHash represents a backend in a fingerprint. The value 0 represents a slot that has no owner.
type BackendHash uint64

// HashBackend returns the hash of the address and port of endpoint.
func HashBackend(endpoint spec.Endpoint) BackendHash {
	addrBytes := endpoint.Addr.As16()
	return BackendHash(consistent.Bytes(addrBytes[:])) + BackendHash(endpoint.Port)<<32
}

// FingerprintTerm returns the term of the slot at index, whose owner has the hash h. The
// fingerprint of a table is the sum of the terms of all slots, so it can be updated incrementally.
func (h BackendHash) FingerprintTerm(index int) uint64 {
	return uint64(consistent.Uint64(uint64(h) + uint64(index)))
}

// FormatFingerprint returns the 12 hexadecimal digits of fingerprint that users see.
func FormatFingerprint(fingerprint uint64) string { return fmt.Sprintf("%012x", fingerprint>>16) }

// ConfigHash returns a nonzero hash of every input that determines the owners and the states of
// the slots of s. The pinned BPF maps store it, so that a restart can skip unchanged tables.
func (s Service) ConfigHash() uint64 {
	data := make([]byte, 0, 64+32*len(s.Backends))
	data = fmt.Appendln(data,
		s.Hash, s.Slots, s.Affinity, s.Tracking, int64(s.IdleTimeout), s.Mode == spec.NAT, s.PreserveClient)
	for i := range s.Backends {
		backend := &s.Backends[i]
		addrBytes := backend.Address.Addr.As16()
		data = append(data, addrBytes[:]...)
		data = binary.AppendUvarint(data, uint64(backend.Weight)<<16|uint64(backend.Address.Port))
		data = binary.AppendUvarint(data, uint64(backend.Bucket))
		data = append(data, backend.SlowStartPercent, encodeBool(backend.Serving), encodeBool(backend.Backup),
			encodeBool(backend.Cut), encodeBool(backend.PeerOnly))
	}
	return uint64(consistent.Bytes(data)) | 1
}

func encodeBool(value bool) byte {
	if value {
		return 1
	}
	return 0
}
