//go:build linux

package loader

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
)

// A NAT table exists only while a service uses NAT mode. NAT entries cannot be migrated, so a resize adds a second
// table for new connections, and the old table is removed after its last connection ends. There are at most two tables.

// NATTables returns the NAT tables from the oldest to the newest. They stay readable after the loader removes them.
func (l *Loader) NATTables() []*ebpf.Map {
	var tables []*ebpf.Map
	for _, table := range l.natTables {
		tables = append(tables, table.Map)
	}
	return tables
}

// EnsureNATTable creates the NAT table if there is none. If it fails, nothing has changed.
func (l *Loader) EnsureNATTable() error {
	if len(l.natTables) > 0 {
		return nil
	}
	return l.addNATTable()
}

// ReconcileNATTables adds or removes NAT tables as needed, and reports whether it changed anything. isNATInUse is true
// if any service uses NAT mode. isOldTableEmpty is true if the older of two tables has no entry left.
func (l *Loader) ReconcileNATTables(isNATInUse, isOldTableEmpty bool) (bool, error) {
	var err error
	switch tableCount := len(l.natTables); {
	case tableCount > 0 && !isNATInUse:
		err = l.removeOldestNATTables(tableCount)
	case tableCount > 1 && isOldTableEmpty:
		err = l.removeOldestNATTables(1)
	case tableCount == 1 && !l.hasConfiguredSize(l.natTables[0]):
		slog.Info("resizing the NAT table; the old table is removed after its last connection",
			"to", l.options.MaxFlows)
		err = l.addNATTable()
	default:
		return false, nil
	}
	return err == nil, err
}

// IsNATResizePending reports whether the NAT table cannot get the configured size until an earlier resize finishes.
func (l *Loader) IsNATResizePending() bool {
	return len(l.natTables) > 1 && !l.hasConfiguredSize(l.natTables[1])
}

func (l *Loader) hasConfiguredSize(natTable numberedMap) bool {
	return natTable.MaxEntries() == flowtable.NATBucketCount(l.options.MaxFlows)
}

func (l *Loader) natTablePath(table numberedMap) string {
	return l.NumberedPinPath(bpf.BalancerMapConnections, table.number)
}

func (l *Loader) openNATTables() (err error) {
	l.natTables, err = l.openTables(bpf.BalancerMapConnections)
	return err
}

// addNATTable adds a table of the configured size, which receives all new connections.
func (l *Loader) addNATTable() error {
	table, err := createTable(bpf.BalancerMapConnections, flowtable.NATBucketCount(l.options.MaxFlows), l.natTables)
	if err != nil {
		return fmt.Errorf("create the NAT table: %w", classifyMemoryError(err))
	}
	path := l.natTablePath(table)
	if err := addPin(table.Map, path); err != nil {
		table.Close()
		return fmt.Errorf("pin the NAT table at %s: %w", path, err)
	}
	if err := l.setNATTables(append(slices.Clone(l.natTables), table)); err != nil {
		table.Close()
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// removeOldestNATTables unpins the given number of tables, oldest first. The garbage collector closes them, because
// sweeps on other goroutines may still be reading them.
func (l *Loader) removeOldestNATTables(count int) error {
	removed := l.natTables[:count]
	if err := l.setNATTables(slices.Clone(l.natTables[count:])); err != nil {
		return err
	}
	for _, table := range removed {
		if err := os.Remove(l.natTablePath(table)); err != nil {
			return err
		}
	}
	return nil
}

func (l *Loader) setNATTables(tables []numberedMap) error {
	if err := l.reloadPrograms(tables); err != nil {
		return fmt.Errorf("reload the XDP program with %d NAT tables: %w", len(tables), err)
	}
	l.natTables = tables
	return nil
}
