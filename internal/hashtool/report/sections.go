// Package report formats the results of 'lbctl hash analyze' and 'lbctl hash diff' as text or HTML.
package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/hashtool/analysis"
)

// maxListedHeirs is the number of node names in each row of the Failure section.
const maxListedHeirs = 3

// A section defines a table with one row per algorithm. The text and HTML reports have the same sections. The
// template page.html refers to the exported fields by name.
type section struct {
	Title       string
	Description string
	Columns     []numberColumn
	// TextColumn is an optional last column.
	TextColumn *textColumn
	// ChartColumn is an optional column of line charts, which only the HTML report shows.
	ChartColumn *chartColumn
}

type numberColumn struct {
	Title       string
	formatValue func(value float64) string
	getValue    func(result *analysis.Result) float64
}

type textColumn struct {
	Title   string
	getText func(result *analysis.Result) string
}

type chartColumn struct {
	Title     string
	getSeries func(result *analysis.Result) []float64
}

// A cell is one value of a numberColumn.
type cell struct {
	Text string
	// BarLength is the value divided by the largest value in the column.
	BarLength float64
}

// buildCells returns one row of cells for each of results.
func (s section) buildCells(results []analysis.Result) [][]cell {
	rows := make([][]cell, len(results))
	for _, column := range s.Columns {
		// The initial value prevents a division by zero in a column of zeros.
		maxValue := 1e-12
		for i := range results {
			maxValue = max(maxValue, column.getValue(&results[i]))
		}
		for i := range results {
			value := column.getValue(&results[i])
			rows[i] = append(rows[i], cell{Text: column.formatValue(value), BarLength: value / maxValue})
		}
	}
	return rows
}

func formatHeadline(report *analysis.Report) string {
	return formatCount(len(report.NodeNames), "node") + ", " + formatCount(report.KeyCount, "key")
}

func listSections(report *analysis.Report) []section {
	return []section{
		newBalanceSection(report),
		newMonotonicitySection(),
		newSpreadAndLoadSection(report),
		newSmoothnessSection(report),
		newFailureSection(report),
		newCacheSection(report),
		newCostSection(),
	}
}

func newBalanceSection(report *analysis.Report) section {
	return section{
		Title: "Balance",
		Description: fmt.Sprintf("Each node's key count divided by its fair share, which is proportional to its\n"+
			"weight. A random assignment has a deviation of %s.", formatPercent(report.RandomDeviation)),
		Columns: []numberColumn{
			{"peak to mean", formatRatio, func(r *analysis.Result) float64 { return r.Balance.PeakToMean }},
			{"deviation", formatPercent, func(r *analysis.Result) float64 { return r.Balance.Deviation }},
		},
		ChartColumn: &chartColumn{
			Title:     "nodes, from least to most loaded",
			getSeries: func(r *analysis.Result) []float64 { return slices.Sorted(slices.Values(r.Balance.Loads)) },
		},
	}
}

func newMonotonicitySection() section {
	return section{
		Title:       "Monotonicity",
		Description: "Keys that move between other nodes when one node is added or removed. The ideal is 0.",
		Columns: []numberColumn{
			{"add a node", formatPercent, func(r *analysis.Result) float64 { return r.Monotonicity.AddNode }},
			{"remove last", formatPercent, func(r *analysis.Result) float64 { return r.Monotonicity.RemoveLastNode }},
			{"remove other", formatPercent, func(r *analysis.Result) float64 { return r.Monotonicity.RemoveOtherNode }},
		},
	}
}

func newSpreadAndLoadSection(report *analysis.Report) section {
	return section{
		Title: "Spread and load",
		Description: fmt.Sprintf("%d clients each have a node list that lacks up to %s. Spread is the number of\n"+
			"nodes that receive one key. Load is the number of keys that one node receives,\n"+
			"divided by its fair share. Lower is better.",
			report.ViewCount, formatCount(report.MaxMissingNodes, "node")),
		Columns: []numberColumn{
			{"mean spread", formatDecimal, func(r *analysis.Result) float64 { return r.Spread.Mean }},
			{"peak spread", formatInteger, func(r *analysis.Result) float64 { return float64(r.Spread.Max) }},
			{"peak load", formatRatio, func(r *analysis.Result) float64 { return r.Load.Max }},
		},
	}
}

func newSmoothnessSection(report *analysis.Report) section {
	steps := report.Results[0].Smoothness.Steps
	minNodeCount := steps[0].NewNodeCount
	maxNodeCount := steps[len(steps)-1].NewNodeCount
	return section{
		Title: "Smoothness",
		Description: fmt.Sprintf("Keys moved divided by the minimum, as the pool grows to %d nodes and shrinks to\n"+
			"%d, one node at a time. The ideal is 1; a lower value means that the added or\n"+
			"removed node had less than its fair share.", maxNodeCount, minNodeCount),
		Columns: []numberColumn{
			{"growing", formatRatio, func(r *analysis.Result) float64 { return r.Smoothness.Grow }},
			{"shrinking", formatRatio, func(r *analysis.Result) float64 { return r.Smoothness.Shrink }},
			{"worst step", formatRatio, func(r *analysis.Result) float64 { return r.Smoothness.WorstStep }},
		},
		ChartColumn: &chartColumn{
			Title:     fmt.Sprintf("keys moved, from %d to %d nodes", minNodeCount, maxNodeCount),
			getSeries: listMovedShares,
		},
	}
}

func listMovedShares(result *analysis.Result) []float64 {
	var shares []float64
	for _, step := range result.Smoothness.Steps {
		shares = append(shares, step.MovedShare)
	}
	return shares
}

func newFailureSection(report *analysis.Report) section {
	return section{
		Title: "Failure",
		Description: fmt.Sprintf("Heirs are the nodes that receive the keys of %s when it is removed.",
			report.FailedNode),
		Columns: []numberColumn{
			{"heirs", formatInteger, func(r *analysis.Result) float64 { return float64(len(r.Failure.Heirs)) }},
			{"largest share", formatPercent, func(r *analysis.Result) float64 { return r.Failure.LargestShare }},
		},
		TextColumn: &textColumn{Title: "largest heirs", getText: formatLargestHeirs},
	}
}

// formatLargestHeirs returns the names of the nodes that receive the most keys from the failed node.
func formatLargestHeirs(result *analysis.Result) string {
	heirs := result.Failure.Heirs
	var names []string
	for _, heir := range heirs[:min(len(heirs), maxListedHeirs)] {
		names = append(names, heir.Node)
	}
	return strings.Join(names, ", ")
}

func newCacheSection(report *analysis.Report) section {
	return section{
		Title: "Cache hit ratio",
		Description: fmt.Sprintf("Each node is an LRU cache, and %s fails. Requests follow Zipf's law, and the\n"+
			"caches together hold a tenth of the keys.", report.FailedNode),
		Columns: []numberColumn{
			{"before", formatPercent, func(r *analysis.Result) float64 { return r.Cache.Before }},
			{"just after", formatPercent, func(r *analysis.Result) float64 { return r.Cache.JustAfter }},
			{"later", formatPercent, func(r *analysis.Result) float64 { return r.Cache.Later }},
		},
		ChartColumn: &chartColumn{
			Title:     "over time",
			getSeries: func(r *analysis.Result) []float64 { return r.Cache.Windows },
		},
	}
}

func newCostSection() section {
	return section{
		Title:       "Cost",
		Description: "Measured on this machine. A lookup includes hashing the key.",
		Columns: []numberColumn{
			{"lookup", formatNanoseconds, func(r *analysis.Result) float64 { return r.Cost.LookupNanoseconds }},
			{"build", formatNanoseconds, func(r *analysis.Result) float64 { return r.Cost.BuildNanoseconds }},
			{"memory", formatBytes, func(r *analysis.Result) float64 { return float64(r.Cost.MemoryBytes) }},
		},
	}
}
