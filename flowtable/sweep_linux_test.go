package flowtable

import (
	"net/netip"
	"slices"
	"testing"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/testutil"
)

// newFlowTable returns an empty flow table and its buckets in mapped memory.
func newFlowTable(t *testing.T, bucketCount int) (*ebpf.Map, []bpf.FlowBucket) {
	t.Helper()
	testutil.RequireRoot(t)
	table, err := ebpf.NewMap(&ebpf.MapSpec{
		Type:       ebpf.Array,
		Flags:      unix.BPF_F_MMAPABLE,
		KeySize:    4,
		ValueSize:  uint32(unsafe.Sizeof(bpf.FlowBucket{})),
		MaxEntries: uint32(bucketCount),
	})
	testutil.Must(t, err)
	t.Cleanup(func() { table.Close() })
	buckets, err := bpf.MapValues[bpf.FlowBucket](table, 0, bucketCount)
	testutil.Must(t, err)
	t.Cleanup(buckets.Close)
	return table, buckets.Values
}

// encodeStoredFormat is independent of Entry.Encode, so that the tests detect a change of the pinned tables' format.
func encodeStoredFormat(e Entry) bpf.FlowEntry {
	return bpf.FlowEntry{
		Key: bpf.FlowKey{
			Client:    bpf.EncodeAddress(e.Client.Addr()),
			Ports:     uint32(bpf.SwapPortBytes(e.Client.Port())) | uint32(bpf.SwapPortBytes(e.Port))<<16,
			ServiceId: uint32(e.Service),
		},
		State: uint64(e.ProtectedUntil)<<32 | uint64(e.Generation)<<17 | uint64(e.Backend)<<3 | uint64(e.Phase),
	}
}

// sampleEntries alternate between IPv4 and IPv6. The second has the maximum value in every field.
var sampleEntries = []Entry{
	{
		Service: 1, Client: netip.MustParseAddrPort("198.51.100.7:40000"), Port: 80,
		Backend: 1, Generation: 1, Phase: Open, ProtectedUntil: 1,
	},
	{
		Service: 4096, Client: netip.MustParseAddrPort("[2001:db8::7]:65535"), Port: 65535,
		Backend: 1<<14 - 1, Generation: 1<<15 - 1, Phase: Closed, ProtectedUntil: 1<<32 - 1,
	},
	{
		Service: 2, Client: netip.MustParseAddrPort("198.51.100.8:1"), Port: 53,
		Backend: 8192, Generation: 2, Phase: OnePacket, ProtectedUntil: 70000,
	},
	{
		Service: 3, Client: netip.MustParseAddrPort("[2001:db8::8]:256"), Port: 443,
		Backend: 3, Generation: 16384, Phase: HalfOpen, ProtectedUntil: 31,
	},
}

// mustSweep sweeps table, and returns the entries with which keep was called.
func mustSweep(t *testing.T, table *ebpf.Map, keep func(Entry) bool) (visited []Entry) {
	t.Helper()
	sweep := NewSweep(table, func(entry Entry) bool {
		visited = append(visited, entry)
		return keep(entry)
	})
	testutil.Must(t, sweep.Finish())
	return visited
}

func keepAll(Entry) bool { return true }

func TestSweepVisitsEachEntryOnceAndDeletesRejectedEntries(t *testing.T) {
	table, buckets := newFlowTable(t, 2*bucketsPerStep+1)
	// The entries are at the first and last indexes of buckets at the boundaries between steps.
	for i, bucketIndex := range []int{0, bucketsPerStep - 1, bucketsPerStep, 2 * bucketsPerStep} {
		buckets[bucketIndex].Ways[7*(i%2)] = encodeStoredFormat(sampleEntries[i])
	}
	keepIPv4 := func(entry Entry) bool { return entry.Client.Addr().Is4() }
	if visited := mustSweep(t, table, keepIPv4); !slices.Equal(visited, sampleEntries) {
		t.Errorf("visited %+v, expected %+v", visited, sampleEntries)
	}
	expected := []Entry{sampleEntries[0], sampleEntries[2]}
	if remaining := mustSweep(t, table, keepAll); !slices.Equal(remaining, expected) {
		t.Errorf("the remaining entries are %+v, expected %+v", remaining, expected)
	}
}

func TestSweepRevisitsEntryThatChangesConcurrently(t *testing.T) {
	table, buckets := newFlowTable(t, 1)
	original := sampleEntries[0]
	replacement := sampleEntries[1]
	stored := &buckets[0].Ways[0]
	*stored = encodeStoredFormat(original)
	visited := mustSweep(t, table, func(entry Entry) bool {
		*stored = encodeStoredFormat(replacement) // This simulates an eviction by the program.
		return entry != original
	})
	if !slices.Equal(visited, []Entry{original, replacement}) || *stored != encodeStoredFormat(replacement) {
		t.Errorf("visited %+v and left %+v, expected to visit both entries and keep %+v", visited, *stored, replacement)
	}
}

func TestSweepSkipsEntryThatIsBeingInitialized(t *testing.T) {
	table, buckets := newFlowTable(t, 1)
	// The XDP program claims an entry by protecting it from eviction while its phase is still free.
	claimed := encodeStoredFormat(Entry{Key: sampleEntries[0].Key, Phase: free, ProtectedUntil: 2})
	stored := &buckets[0].Ways[0]
	*stored = claimed
	if visited := mustSweep(t, table, func(Entry) bool { return false }); len(visited) > 0 || *stored != claimed {
		t.Errorf("visited %+v and left %+v, expected no visit and %+v", visited, *stored, claimed)
	}
}

func TestSweepReturnsErrorIfTableCannotBeMapped(t *testing.T) {
	table, _ := newFlowTable(t, 1)
	table.Close()
	if err := NewSweep(table, keepAll).Finish(); err == nil {
		t.Error("sweeping a closed table returned no error")
	}
}
