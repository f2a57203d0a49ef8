// Package flowtable decodes and sweeps the tables in which lbctl's XDP program tracks flows: the flow table and the
// NAT tables.
//
// The flow table is an array of buckets of eight entries, and a key can be in either of two buckets. An entry is
// protected from eviction until its flow has been idle for a time that depends on its [Phase], and only a [Sweep]
// deletes entries.
package flowtable

import (
	"net/netip"

	"github.com/lbctl/lbctl/bpf"
)

// A Time is a number of seconds on the program's clock, which starts when its maps are created.
type Time uint32

// A ServiceID identifies a service on one balancer.
type ServiceID uint16

// A Key identifies a flow. The service implies the VIP and the protocol.
type Key struct {
	Service ServiceID
	Client  netip.AddrPort
	// Port is the destination port.
	Port uint16
}

// A Phase is the state of a flow, as far as the client's packets reveal it.
type Phase uint8

// The phases of a flow.
const (
	// Open is an established flow.
	Open = Phase(bpf.FlowOpen)
	// Synced is an established flow whose last packet was seen by a cluster peer.
	Synced = Phase(bpf.FlowSynced)
	// OnePacket is a UDP flow that has sent a single packet.
	OnePacket = Phase(bpf.FlowOnePacket)
	// HalfOpen is a TCP flow that has sent only a SYN.
	HalfOpen = Phase(bpf.FlowHalfOpen)
	// Closed is a TCP flow that has sent a FIN or RST.
	Closed = Phase(bpf.FlowClosed)

	// free marks an entry that is unused, or that the program is still initializing.
	free = Phase(bpf.FlowFree)
)

// An Entry binds a flow to a backend.
type Entry struct {
	Key
	// Backend is a backend ID within the service. IDs are reused, so the entry is valid only while the backend with
	// that ID has the same Generation.
	Backend    uint16
	Generation uint16
	Phase      Phase
	// ProtectedUntil is the time from which another flow may evict the entry. It is 0 for a NAT entry.
	ProtectedUntil Time
	// NATMapping is zero unless the entry is from a NAT table.
	NATMapping
}

// ExpiryTime returns the time at which e stops matching packets if its flow stays idle. idleTimeout is the service's,
// in seconds. A half-open or closed entry outlives its protection, because its client may be waiting for a reply.
func (e Entry) ExpiryTime(idleTimeout uint16) Time {
	if e.IsNAT() {
		const roundingMargin = 2 // LastSeen and the current time are both rounded down.
		refreshInterval := Time(idleTimeout) / Time(bpf.NATRefreshDivisor)
		return e.LastSeen + Time(idleTimeout) + refreshInterval + roundingMargin
	}
	return e.ProtectedUntil + e.getUnprotectedLifetime(idleTimeout)
}

// SetExpiryTime sets e.ProtectedUntil so that [Entry.ExpiryTime] returns expiry, or the earliest later time that is
// representable.
func (e *Entry) SetExpiryTime(expiry Time, idleTimeout uint16) {
	e.ProtectedUntil = expiry - min(expiry, e.getUnprotectedLifetime(idleTimeout))
}

// getUnprotectedLifetime returns the number of seconds for which e stays valid after its protection ends.
func (e Entry) getUnprotectedLifetime(idleTimeout uint16) Time {
	timeout := Time(idleTimeout)
	switch e.Phase {
	case HalfOpen:
		return timeout - min(timeout, Time(bpf.FlowHalfOpenTimeout))
	case Closed:
		return timeout - min(timeout, Time(bpf.FlowClosedTimeout))
	}
	return 0
}

// Encode returns k in the program's format.
func (k Key) Encode() bpf.FlowKey {
	return bpf.FlowKey{
		Client:    bpf.EncodeAddress(k.Client.Addr()),
		Ports:     uint32(bpf.SwapPortBytes(k.Client.Port())) | uint32(bpf.SwapPortBytes(k.Port))<<16,
		ServiceId: uint32(k.Service),
	}
}

// Encode returns e in the format of the flow table.
func (e Entry) Encode() bpf.FlowEntry {
	state := uint64(e.ProtectedUntil)<<bpf.FlowProtectedShift |
		uint64(e.Generation)<<bpf.FlowGenerationShift |
		uint64(e.Backend)<<bpf.FlowBackendShift |
		uint64(e.Phase)
	return bpf.FlowEntry{Key: e.Key.Encode(), State: state}
}

// DecodeEntry decodes the bytes of a flow table entry.
func DecodeEntry(record []byte) Entry {
	var entry [1]bpf.FlowEntry
	copy(bpf.AsBytes(entry[:]), record)
	return decodeFlowEntry(&entry[0].Key, entry[0].State)
}

func decodeFlowEntry(key *bpf.FlowKey, state uint64) Entry {
	return Entry{
		Key:            decodeKey(key),
		Backend:        uint16(state >> bpf.FlowBackendShift & uint64(bpf.FlowBackendMask)),
		Generation:     uint16(state >> bpf.FlowGenerationShift & uint64(bpf.FlowGenerationMask)),
		Phase:          decodePhase(state),
		ProtectedUntil: Time(state >> bpf.FlowProtectedShift),
	}
}

func decodePhase(state uint64) Phase { return Phase(state & uint64(bpf.FlowPhaseMask)) }

func decodeKey(key *bpf.FlowKey) Key {
	return Key{
		Service: ServiceID(key.ServiceId),
		Client:  netip.AddrPortFrom(key.Client.Addr(), bpf.SwapPortBytes(uint16(key.Ports))),
		Port:    bpf.SwapPortBytes(uint16(key.Ports >> 16)),
	}
}

// flowsPerBucket is the average number of flows per bucket at which fewer than 1 flow in 10,000 finds both of its
// buckets full, even if flows are restricted to six of a bucket's eight entries.
const flowsPerBucket = 3

// BucketCount returns the number of buckets that a flow table needs for maxFlows live flows.
func BucketCount(maxFlows int) uint32 {
	return uint32((maxFlows + flowsPerBucket - 1) / flowsPerBucket)
}

// Capacity returns the number of live flows for which a flow table of bucketCount buckets is sized.
func Capacity(bucketCount uint32) int { return int(bucketCount) * flowsPerBucket }
