package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
	"github.com/lbctl/lbctl/internal/hashtool/analysis"
)

const (
	// The radii are in the units of the chart's SVG viewBox in page.html.
	innerRingRadius = 68
	outerRingRadius = 90
	// movedKeyHalfWidth is half the length of the arc that marks one key, as a fraction of the circle.
	movedKeyHalfWidth = 0.0008
	maxShareBars      = 12

	failedNodeColor   = "currentColor"
	omittedNodesColor = "#999999"
)

// nodeColors have enough contrast on both a light and a dark background.
var nodeColors = []string{
	"#3b76d6", "#f08c2e", "#2ea86b", "#d9485f", "#8e63ce", "#e3bd2d",
	"#29aec7", "#a3693f", "#e87fbd", "#8cb33a", "#5560a8", "#1f7d78",
}

// A failureChart shows where a failed node's keys move under one algorithm. It draws the key space as two concentric
// rings, above a bar chart. The template page.html refers to the fields by name.
type failureChart struct {
	Title   string
	Summary string
	// HeirCount is the number of heirs, which are the nodes that receive any of the failed node's keys.
	HeirCount int
	// OwnerArcs form the inner ring, which shows the owner of each key before the failure.
	OwnerArcs []arc
	// MovedKeyArcs form the outer ring, which shows the new owners of the failed node's keys.
	MovedKeyArcs []arc
	ShareBars    []shareBar
}

// An arc is a segment of a ring. Path is SVG path data.
type arc struct {
	Path  string
	Color string
}

// A shareBar shows the fraction of the failed node's keys that one node receives.
type shareBar struct {
	Label string
	Color string
	Share float64
}

// buildFailureCharts returns three charts that show why a hash ring needs many points (virtual nodes) per node.
func buildFailureCharts(config analysis.Config, nodeNames []string) ([]failureChart, error) {
	var charts []failureChart
	for _, definition := range []struct{ algorithmName, title string }{
		{"ring:1", "Ring, 1 point per node"},
		{"ring:200", "Ring, 200 points per node"},
		{"rendezvous", "Rendezvous"},
	} {
		selected, err := algorithm.Parse(definition.algorithmName)
		if err != nil {
			return nil, err
		}
		failureMap, err := analysis.BuildFailureMap(config, selected)
		if err != nil {
			return nil, err
		}
		charts = append(charts, failureChart{
			Title:        definition.title,
			Summary:      summarizeFailure(failureMap.Failure),
			HeirCount:    len(failureMap.Failure.Heirs),
			OwnerArcs:    buildOwnerArcs(failureMap),
			MovedKeyArcs: buildMovedKeyArcs(failureMap),
			ShareBars:    buildShareBars(failureMap, nodeNames),
		})
	}
	return charts, nil
}

func summarizeFailure(failure analysis.Failure) string {
	switch len(failure.Heirs) {
	case 0:
		return "The failed node owned no sampled key"
	case 1:
		return "One node receives every key"
	}
	return fmt.Sprintf("No node receives over %.0f%%", math.Ceil(100*failure.LargestShare))
}

// buildOwnerArcs returns one arc for each run of consecutive keys that have the same owner.
func buildOwnerArcs(failureMap *analysis.FailureMap) []arc {
	owners := failureMap.Owners
	keyWidth := 1 / float64(len(owners))
	var arcs []arc
	start := 0
	for end := 1; end <= len(owners); end++ {
		// A run also ends at the midpoint, because formatArcPath cannot draw more than half a circle.
		if end < len(owners) && end != len(owners)/2 && owners[end] == owners[start] {
			continue
		}
		color := getNodeColor(owners[start])
		if owners[start] == failureMap.FailedIndex {
			color = failedNodeColor
		}
		path := formatArcPath(innerRingRadius, float64(start)*keyWidth, float64(end)*keyWidth)
		arcs = append(arcs, arc{Path: path, Color: color})
		start = end
	}
	return arcs
}

func buildMovedKeyArcs(failureMap *analysis.FailureMap) []arc {
	var arcs []arc
	for _, key := range failureMap.MovedKeys {
		path := formatArcPath(outerRingRadius, key.Position-movedKeyHalfWidth, key.Position+movedKeyHalfWidth)
		arcs = append(arcs, arc{Path: path, Color: getNodeColor(key.NewOwner)})
	}
	return arcs
}

// buildShareBars returns a bar for each surviving node, by descending share. If there are more than maxShareBars
// nodes, the last bar represents all remaining nodes.
func buildShareBars(failureMap *analysis.FailureMap, nodeNames []string) []shareBar {
	survivors := slices.Clone(failureMap.Failure.Heirs)
	isHeir := map[string]bool{}
	for _, heir := range survivors {
		isHeir[heir.Node] = true
	}
	// Nodes that receive no keys get empty bars, which make an uneven redistribution visible.
	for i, name := range nodeNames {
		if i != failureMap.FailedIndex && !isHeir[name] {
			survivors = append(survivors, analysis.Heir{Node: name})
		}
	}
	shownCount := len(survivors)
	if shownCount > maxShareBars {
		shownCount = maxShareBars - 1
	}
	var bars []shareBar
	for _, survivor := range survivors[:shownCount] {
		color := getNodeColor(slices.Index(nodeNames, survivor.Node))
		bars = append(bars, shareBar{Label: survivor.Node, Color: color, Share: survivor.Share})
	}
	if omitted := survivors[shownCount:]; len(omitted) > 0 {
		label := fmt.Sprintf("%d more, each up to", len(omitted))
		bars = append(bars, shareBar{Label: label, Color: omittedNodesColor, Share: omitted[0].Share})
	}
	return bars
}

func getNodeColor(nodeIndex int) string { return nodeColors[nodeIndex%len(nodeColors)] }

// formatArcPath returns the SVG path data of an arc of at most half a circle. start and end are fractions of the
// circle, measured clockwise from the top.
func formatArcPath(radius, start, end float64) string {
	startSin, startCos := math.Sincos(2 * math.Pi * start)
	endSin, endCos := math.Sincos(2 * math.Pi * end)
	return fmt.Sprintf("M%.2f %.2fA%g %g 0 0 1 %.2f %.2f",
		radius*startSin, -radius*startCos, radius, radius, radius*endSin, -radius*endCos)
}
