// Package demo implements `lbctl demo`. It changes the backends of a service under load, in a lab of network
// namespaces, and measures what happens to real connections.
package demo

import (
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/lbctl/lbctl/consistent"
)

// A Report holds the measurements of one demo.
type Report struct {
	Service  netip.AddrPort `json:"service"`
	Backends []Backend      `json:"backends"`
	// Balancers holds the balancers' names, and is empty without a cluster.
	Balancers []string `json:"balancers,omitempty"`
	Steps     []Step   `json:"steps"`
	// Held counts the connections that stayed open from the step that opened them to the end of the demo.
	Held int `json:"held"`
	// Requests counts the periodic requests that were answered on held connections.
	Requests int `json:"requests"`
	// Broken counts held connections that failed.
	Broken int `json:"broken"`
	// Kept is set if the lab keeps running after the demo.
	Kept *DetachedLab `json:"kept,omitempty"`
}

// A Backend is one of the lab's servers.
type Backend struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
}

// A Step holds the measurements that follow one change to the backends or the balancers.
type Step struct {
	Name string `json:"name"`
	// Spread counts the connections opened after the change, by backend.
	Spread map[string]int `json:"spread"`
	// Packets counts the packets forwarded during the step, by balancer.
	Packets map[string]int `json:"packets"`
	// Moved is nil for the first step, and for a step that does not change the backends.
	Moved *Moved `json:"moved,omitempty"`
}

// Moved gives the share of slots (hash buckets) that changed their backend, from 0 to 1. Lbctl is the measured share,
// and Modulo the share that hashing modulo the number of backends would have moved.
type Moved struct {
	Lbctl  float64 `json:"lbctl"`
	Modulo float64 `json:"modulo"`
}

// DetachedLab describes a lab that keeps running after the demo.
type DetachedLab struct {
	PID int `json:"pid"`
	// Try holds shell commands to explore the lab with, and Remove the command that removes the lab.
	Try    []string `json:"try"`
	Remove string   `json:"remove"`
	// Page is the URL of the status page, if it is served.
	Page string `json:"page,omitempty"`
}

// getShareMovedByModulo returns the share of slots that would change their backend if each slot's backend index were
// its hash modulo the number of backends.
func getShareMovedByModulo(slotCount int, before, after []Backend) float64 {
	moved := 0
	for slot := range uint64(slotCount) {
		hash := uint64(consistent.Uint64(slot))
		if before[hash%uint64(len(before))] != after[hash%uint64(len(after))] {
			moved++
		}
	}
	return float64(moved) / float64(slotCount)
}

// Print writes the report as text.
func (r *Report) Print(w io.Writer) {
	const nameWidth, cellWidth = 16, 10
	printRow := func(name string, cells []string, moved ...string) {
		fmt.Fprintf(w, "%-*s", nameWidth, name)
		for _, cell := range cells {
			fmt.Fprintf(w, "%*s", cellWidth, cell)
		}
		if len(moved) > 0 {
			fmt.Fprintf(w, "%*s%12s", cellWidth, moved[0], moved[1])
		}
		fmt.Fprintln(w)
	}

	fmt.Fprintf(w, "A client calls %s through lbctl, in network namespaces on this machine.\n\n", r.Service)
	fmt.Fprintf(w, "%*s  %-*s     slots moved by\n", nameWidth, "", len(r.Backends)*cellWidth-2,
		"share of new connections")
	var names []string
	for _, backend := range r.Backends {
		names = append(names, backend.Name)
	}
	printRow("", names, "lbctl", "hash mod N")
	for _, step := range r.Steps {
		if step.Moved == nil {
			printRow(step.Name, formatShares(step.Spread, names))
		} else {
			printRow(step.Name, formatShares(step.Spread, names),
				formatPercent(step.Moved.Lbctl), formatPercent(step.Moved.Modulo))
		}
	}
	if len(r.Balancers) > 0 {
		fmt.Fprintf(w, "\n%*s share of packets\n", nameWidth, "")
		printRow("", r.Balancers)
		for _, step := range r.Steps {
			printRow(step.Name, formatShares(step.Packets, r.Balancers))
		}
		fmt.Fprintln(w, "\nThe router spreads flows by ECMP. "+
			"Its routes are set by the demo here, and by BGP in a real network.")
	}
	fmt.Fprintf(w, "\nHeld open: %d connections, half of them idle, half busy with %d requests.\n", r.Held, r.Requests)
	fmt.Fprintf(w, "Broken connections: %d\n", r.Broken)

	if r.Kept != nil {
		fmt.Fprintf(w, "\nThe lab is still up. Try:\n\n  %s\n", strings.Join(r.Kept.Try, "\n  "))
		if r.Kept.Page != "" {
			fmt.Fprintf(w, "\nIts status page is at %s\n", r.Kept.Page)
		}
		fmt.Fprintf(w, "\nTo remove everything:\n\n  %s\n", r.Kept.Remove)
	}
}

// formatShares returns each name's percentage of the total of counts, or a dash for a count of 0.
func formatShares(counts map[string]int, names []string) []string {
	total := 0
	for _, count := range counts {
		total += count
	}
	shares := make([]string, len(names))
	for i, name := range names {
		shares[i] = "-"
		if count := counts[name]; count > 0 {
			shares[i] = formatPercent(float64(count) / float64(total))
		}
	}
	return shares
}

func formatPercent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
