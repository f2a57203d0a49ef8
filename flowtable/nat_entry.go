package flowtable

import "github.com/lbctl/lbctl/bpf"

// A NATMapping holds the fields that only the entries of a NAT table have.
type NATMapping struct {
	// SourceIndex is an index into the host's SNAT addresses, or [RouteSource] or [ClientSource].
	SourceIndex uint8
	// SourcePort and BackendPort are the source and destination ports that the backend sees.
	SourcePort, BackendPort uint16
	// LastSeen is the time of the flow's last packet. It may be early by up to 1/64 of the idle timeout.
	LastSeen Time
}

// The special values of [NATMapping.SourceIndex].
const (
	// RouteSource means that the source is the host's address on the route to the backend.
	RouteSource = uint8(bpf.SNATIndexRoute)
	// ClientSource means that the client's address is preserved.
	ClientSource = uint8(bpf.SNATIndexClient)
)

// IsNAT reports whether e is from a NAT table.
func (e Entry) IsNAT() bool { return e.BackendPort != 0 }

// DecodeNATEntry decodes an entry of a NAT table. state is passed separately so that the caller can load it atomically.
func DecodeNATEntry(entry *bpf.NATEntry, state uint64) Entry {
	return Entry{
		Key:         decodeKey(&entry.Key),
		Backend:     entry.BackendId,
		Generation:  entry.Generation,
		Phase:       decodeNATPhase(state),
		SourceIndex: entry.SnatIndex,
		SourcePort:  bpf.SwapPortBytes(entry.SnatPort),
		BackendPort: bpf.SwapPortBytes(entry.BackendPort),
		LastSeen:    Time(state >> bpf.NATTimeShift / uint64(bpf.NATTicksPerSecond)),
	}
}

func decodeNATPhase(state uint64) Phase {
	switch bpf.NATPhase(state & uint64(bpf.NATPhaseMask)) {
	case bpf.NATFree, bpf.NATClaimed:
		return free
	case bpf.NATOpen:
		return Open
	case bpf.NATClosed:
		return Closed
	}
	return HalfOpen
}

// NATBucketCount returns the number of buckets that a NAT table needs for maxFlows connections. A third of the entries
// stay free, so that a new connection finds one quickly.
func NATBucketCount(maxFlows int) uint32 {
	const entriesPerBucket = int(bpf.NATEntriesPerBucket)
	return uint32((maxFlows*3/2 + entriesPerBucket - 1) / entriesPerBucket)
}
