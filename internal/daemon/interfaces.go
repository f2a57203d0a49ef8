//go:build linux

package daemon

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/report"
)

// interfaceMonitor tracks the interfaces that the XDP program should be attached to.
type interfaceMonitor struct {
	// interfaces is shared with the data plane, so it is replaced and never modified in place.
	interfaces []xdp.Interface
	// states is the result of the last readStates.
	states []report.InterfaceState
}

// newInterfaceMonitor looks up the interfaces by name. An interface that is listed more than once, under any name, is
// included once.
func newInterfaceMonitor(names []string) (*interfaceMonitor, error) {
	var interfaces []xdp.Interface
	for _, name := range names {
		found, err := xdp.FindInterface(name)
		if err != nil {
			return nil, err
		}
		if master := found.Master(); master != "" {
			return nil, fmt.Errorf("interface %s is a port of %s, which has the routes; "+
				"specify --interface %[2]s in its place", name, master)
		}
		if !slices.ContainsFunc(interfaces, func(known xdp.Interface) bool { return known.Index == found.Index }) {
			interfaces = append(interfaces, found)
		}
	}
	return &interfaceMonitor{interfaces: interfaces}, nil
}

// replaceRecreated updates the index of each interface that was deleted and created again under the same name. It
// returns the names of those interfaces.
func (m *interfaceMonitor) replaceRecreated() []string {
	var names []string
	updated := slices.Clone(m.interfaces)
	for i, previous := range m.interfaces {
		current, err := xdp.FindInterface(previous.Name)
		if err == nil && current != previous && previous.Mode() == xdp.Detached {
			updated[i] = current
			names = append(names, current.Name)
		}
	}
	m.interfaces = updated
	return names
}

// readStates reads the state of each interface from the kernel, and logs each problem when it first appears.
func (m *interfaceMonitor) readStates() {
	previousNotes := report.ListInterfaceNotes(m.states)
	m.states = make([]report.InterfaceState, len(m.interfaces))
	for i, link := range m.interfaces {
		m.states[i] = report.InterfaceState{Name: link.Name, Mode: link.Mode(), IsRunning: link.IsRunning()}
	}
	for _, note := range report.ListInterfaceNotes(m.states) {
		if !slices.Contains(previousNotes, note) {
			slog.Warn(note)
		}
	}
}
