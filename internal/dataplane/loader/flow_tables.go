//go:build linux

package loader

import (
	"fmt"
	"log/slog"
	"os"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
)

// A start with a different Options.MaxFlows appends a flow table of the new size, and TakeOver migrates the entries
// from each table to the next until one table remains. Interrupted starts can leave more than two tables, but the
// running program uses only the oldest two.

// migrationBatchSize is the number of buckets that one run of the migration program copies, in about a millisecond.
const migrationBatchSize = 2048

// FlowTable returns the newest flow table, which is valid until Close. It may lack entries until [Loader.TakeOver].
func (l *Loader) FlowTable() *ebpf.Map { return l.flowTables[len(l.flowTables)-1].Map }

// openFlowTables opens the pinned flow tables, and appends a table unless the newest has the configured size.
func (l *Loader) openFlowTables() error {
	tables, err := l.openTables(bpf.BalancerMapFlows)
	if err != nil {
		return err
	}
	l.flowTables = tables
	bucketCount := flowtable.BucketCount(l.options.MaxFlows)
	if len(tables) > 0 && l.FlowTable().MaxEntries() == bucketCount {
		return nil
	}
	table, err := createTable(bpf.BalancerMapFlows, bucketCount, tables)
	if err != nil {
		return fmt.Errorf("create the flow table: %w", err)
	}
	l.flowTables = append(l.flowTables, table)
	// Only the oldest table is pinned here. A newer table is pinned when the migration into it starts, so a failed
	// start leaves the pins unchanged.
	return l.pinFlowTable(l.flowTables[0])
}

func (l *Loader) flowTablePath(table numberedMap) string {
	return l.NumberedPinPath(bpf.BalancerMapFlows, table.number)
}

func (l *Loader) pinFlowTable(table numberedMap) error {
	path := l.flowTablePath(table)
	if pathExists(path) {
		return nil
	}
	return addPin(table.Map, path)
}

// checkFlowCapacity returns a [*FlowCapacityError] if a new flow table cannot hold the older tables' live flows.
func (l *Loader) checkFlowCapacity() error {
	newest := l.flowTables[len(l.flowTables)-1]
	older := l.flowTables[:len(l.flowTables)-1]
	if pathExists(l.flowTablePath(newest)) {
		return nil
	}
	now, err := l.ReadClock()
	if err != nil {
		return err
	}
	liveCount := 0
	countEntry := func(entry flowtable.Entry) bool {
		if entry.ProtectedUntil > flowtable.Time(now) {
			liveCount++
		}
		return true
	}
	for _, table := range older {
		if err := flowtable.NewSweep(table.Map, countEntry).Finish(); err != nil {
			return err
		}
	}
	if liveCount <= flowtable.Capacity(newest.MaxEntries()) {
		return nil
	}
	return &FlowCapacityError{
		MaxFlows:        l.options.MaxFlows,
		LiveFlows:       liveCount,
		CurrentCapacity: flowtable.Capacity(older[len(older)-1].MaxEntries()),
	}
}

// migrateOldestFlowTable copies the oldest table's entries to the next table and deletes the oldest. Meanwhile it calls
// swap to attach a program that searches both tables and migrates the entry of any packet that it forwards.
func (l *Loader) migrateOldestFlowTable(swap func(*ebpf.Program) error) error {
	source := l.flowTables[0]
	target := l.flowTables[1]
	request := l.newLoadRequest(l.natTables, bpf.BalancerProgLbctl, bpf.BalancerProgMigrateFlows)
	request.maps[bpf.BalancerMapOldFlows] = source.Map
	request.maps[bpf.BalancerMapFlows] = target.Map
	collection, err := l.loadCollection(request)
	if err != nil {
		return err
	}
	defer collection.Close()
	if err := l.pinFlowTable(target); err != nil {
		return err
	}
	if err := swap(collection.Programs[bpf.BalancerProgLbctl]); err != nil {
		return err
	}
	lostCount, err := migrateBuckets(collection.Programs[bpf.BalancerProgMigrateFlows], source.MaxEntries())
	if err != nil {
		return err
	}
	if lostCount > 0 {
		slog.Warn("new flows filled the resized flow table before the migration finished, so existing connections "+
			"may break; raise the maximum number of flows", "flows", lostCount, "max_flows", l.options.MaxFlows)
	}
	slog.Info("resized the flow table",
		"from", flowtable.Capacity(source.MaxEntries()), "to", flowtable.Capacity(target.MaxEntries()))
	l.flowTables = l.flowTables[1:]
	defer source.Close()
	return os.Remove(l.flowTablePath(source))
}

// migrateBuckets runs program over bucketCount buckets, and returns the number of entries that did not fit.
func migrateBuckets(program *ebpf.Program, bucketCount uint32) (lostCount uint32, _ error) {
	for first := uint32(0); first < bucketCount; first += migrationBatchSize {
		batch := []bpf.BucketRange{{First: first, Count: migrationBatchSize}}
		failureCount, err := program.Run(&ebpf.RunOptions{Data: bpf.AsBytes(batch)})
		if err != nil {
			return 0, fmt.Errorf("migrate the buckets from index %d: %w", first, err)
		}
		lostCount += failureCount
	}
	return lostCount, nil
}
