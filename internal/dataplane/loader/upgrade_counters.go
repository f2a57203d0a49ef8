//go:build linux

package loader

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/layout"
)

// An upgrade converts the pinned maps of the previous XDP program to this release's format, or layout.

// counterSize is the size of every counter in bytes.
const counterSize = 8

// A CounterDelta tracks the growth of one record of per-CPU counters that the previous program writes during an
// upgrade. That program keeps counting until it is swapped out, so its counts are merged in increments.
type CounterDelta struct {
	convert layout.Converter
	// baseline holds the totals at the last call of Advance, in the current layout.
	baseline []uint64
}

func newCounterDelta(convert layout.Converter, recordSize int) *CounterDelta {
	return &CounterDelta{convert: convert, baseline: make([]uint64, recordSize/counterSize)}
}

// Advance sums the previous program's records in perCPU, and returns each counter's increase since the last call.
func (d *CounterDelta) Advance(perCPU [][]byte) []uint64 {
	totals := make([]uint64, len(d.baseline))
	converted := make([]uint64, len(d.baseline))
	for _, record := range perCPU {
		d.convert(bpf.AsBytes(converted), record)
		AddCounters(bpf.AsBytes(totals), converted)
	}
	increases := slices.Clone(totals)
	for i, previous := range d.baseline {
		increases[i] -= previous
	}
	d.baseline = totals
	return increases
}

// AddCounters atomically adds increases to the 64-bit counters in record.
func AddCounters(record []byte, increases []uint64) {
	counters := bpf.AsWords(record)
	for i, increase := range increases {
		if increase != 0 {
			atomic.AddUint64(&counters[i], increase)
		}
	}
}

// A counterMapMerger merges a per-CPU array of counters whose layout has changed into its replacement.
type counterMapMerger struct {
	name     string
	source   *ebpf.Map
	counters []mergedCounter
}

// A mergedCounter links a value in the previous map to the corresponding value in the current map.
type mergedCounter struct {
	sourceKey, targetKey uint32
	delta                *CounterDelta
}

func openCounterMapMerger(plan upgradePlan, previousDir, name string) (*counterMapMerger, error) {
	targetSpec, err := NewMapSpec(name)
	if err != nil {
		return nil, err
	}
	if targetSpec.Type != ebpf.PerCPUArray {
		return nil, fmt.Errorf("map %s has changed, and only counter maps can be converted", name)
	}
	source, err := ebpf.LoadPinnedMap(filepath.Join(previousDir, name), nil)
	if err != nil {
		return nil, err
	}
	merger := &counterMapMerger{name: name, source: source}
	for sourceKey, targetKey := range matchCounterKeys(plan, name, source.MaxEntries(), targetSpec.MaxEntries) {
		delta := newCounterDelta(plan.converters[name], int(targetSpec.ValueSize))
		merger.counters = append(merger.counters, mergedCounter{sourceKey, targetKey, delta})
	}
	return merger, nil
}

// matchCounterKeys maps each key of the previous map to its key in the current map. Keys that are enum values are
// matched by the constant's name, and are omitted if the constant no longer exists.
func matchCounterKeys(plan upgradePlan, mapName string, sourceCount, targetCount uint32) map[uint32]uint32 {
	keys := map[uint32]uint32{}
	enumName := layout.CounterEnum(mapName)
	if enumName == "" {
		for key := range sourceCount {
			keys[key] = key
		}
		return keys
	}
	for constant, sourceKey := range plan.from.Enums[enumName] {
		targetKey, exists := plan.to.Enums[enumName][constant]
		// The enum's last constant is the number of counters, and is not a key.
		if exists && uint32(sourceKey) < sourceCount && uint32(targetKey) < targetCount {
			keys[uint32(sourceKey)] = uint32(targetKey)
		}
	}
	return keys
}

func (m *counterMapMerger) readIncreases(counter mergedCounter) ([]uint64, error) {
	var perCPU [][]byte
	if err := m.source.Lookup(counter.sourceKey, &perCPU); err != nil {
		return nil, err
	}
	return counter.delta.Advance(perCPU), nil
}

// resetBaseline discards what the previous program has counted so far.
func (m *counterMapMerger) resetBaseline(*ebpf.Map) error {
	for _, counter := range m.counters {
		if _, err := m.readIncreases(counter); err != nil {
			return err
		}
	}
	return nil
}

// merge adds what the previous program has counted since the last call to the first CPU's counters in target.
func (m *counterMapMerger) merge(target *ebpf.Map) error {
	for _, counter := range m.counters {
		increases, err := m.readIncreases(counter)
		if err != nil {
			return err
		}
		if slices.Max(increases) == 0 {
			continue
		}
		var perCPU [][]byte
		if err := target.Lookup(counter.targetKey, &perCPU); err != nil {
			return err
		}
		AddCounters(perCPU[0], increases)
		if err := target.Put(counter.targetKey, perCPU); err != nil {
			return err
		}
	}
	return nil
}
