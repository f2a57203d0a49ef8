package flowtable

import (
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
)

// bucketsPerStep covers about 2 MiB of a table, which takes a few milliseconds when the table is full.
const bucketsPerStep = 8192

// A Sweep visits every entry of tables that the XDP program may be using. It maps and visits a small part of a table in
// each step, so it needs little memory and the caller can do other work between steps.
type Sweep struct {
	// KeptCounts holds the number of entries that were kept in each table, in the order of NewSweep's arguments.
	KeptCounts []int

	// tables holds the flow table, followed by the NAT tables.
	tables     []*ebpf.Map
	keep       func(Entry) bool
	tableIndex int
	nextBucket int
}

// NewSweep returns a sweep of flowTable and natTables that deletes each entry for which keep returns false. If the
// program changes an entry before it is deleted, keep is called again with the new value.
func NewSweep(flowTable *ebpf.Map, keep func(Entry) bool, natTables ...*ebpf.Map) *Sweep {
	tables := append([]*ebpf.Map{flowTable}, natTables...)
	return &Sweep{KeptCounts: make([]int, len(tables)), tables: tables, keep: keep}
}

// IsDone reports whether all tables have been swept.
func (s *Sweep) IsDone() bool { return s.tableIndex == len(s.tables) }

// Step sweeps the next part of a table. It must not be called once IsDone is true.
func (s *Sweep) Step() error {
	if s.tableIndex == 0 {
		return visitNextBuckets(s, s.visitFlowBucket)
	}
	return visitNextBuckets(s, s.visitNATBucket)
}

// Finish runs all remaining steps.
func (s *Sweep) Finish() error {
	for !s.IsDone() {
		if err := s.Step(); err != nil {
			return err
		}
	}
	return nil
}

func visitNextBuckets[Bucket any](s *Sweep, visit func(*Bucket)) error {
	table := s.tables[s.tableIndex]
	bucketCount := int(table.MaxEntries())
	buckets, err := bpf.MapValues[Bucket](table, s.nextBucket, min(bucketsPerStep, bucketCount-s.nextBucket))
	if err != nil {
		return err
	}
	defer buckets.Close()
	for i := range buckets.Values {
		visit(&buckets.Values[i])
	}
	s.nextBucket += bucketsPerStep
	if s.nextBucket >= bucketCount {
		s.tableIndex++
		s.nextBucket = 0
	}
	return nil
}

func (s *Sweep) visitFlowBucket(bucket *bpf.FlowBucket) {
	for i := range bucket.Ways {
		entry := &bucket.Ways[i]
		if decodePhase(atomic.LoadUint64(&entry.State)) != free {
			s.visitEntry(&entry.State, func(state uint64) Entry { return decodeFlowEntry(&entry.Key, state) })
		}
	}
}

func (s *Sweep) visitNATBucket(bucket *bpf.NATBucket) {
	for i := range bucket.Entries {
		entry := &bucket.Entries[i]
		if atomic.LoadUint64(&entry.State) != 0 {
			s.visitEntry(&entry.State, func(state uint64) Entry { return DecodeNATEntry(entry, state) })
		}
	}
}

// visitEntry keeps or deletes the entry whose state is at stateWord. It retries if the program changes the entry.
func (s *Sweep) visitEntry(stateWord *uint64, decode func(state uint64) Entry) {
	for {
		state := atomic.LoadUint64(stateWord)
		entry := decode(state)
		if entry.Phase == free {
			return
		}
		if atomic.LoadUint64(stateWord) != state {
			continue // Another flow may have evicted the entry while its key was being read.
		}
		if s.keep(entry) {
			s.KeptCounts[s.tableIndex]++
			return
		}
		if atomic.CompareAndSwapUint64(stateWord, state, 0) {
			return
		}
	}
}
