package report

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/hashtool/analysis"
)

// maxBarWidth is the width of a full bar, in characters.
const maxBarWidth = 10

// partialBlocks holds the Unicode block characters that are 0/8 to 7/8 of a character wide.
var partialBlocks = [8]string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}

// WriteText writes report as tables with bar charts. Columns are separated by tabs, for the caller to align.
func WriteText(w io.Writer, report *analysis.Report) {
	fmt.Fprintln(w, formatHeadline(report))
	for _, section := range listSections(report) {
		fmt.Fprintf(w, "\n%s\n%s\n\n", strings.ToUpper(section.Title), section.Description)
		section.writeHeaderRow(w)
		section.writeRows(w, report.Results)
	}
}

func (s section) writeHeaderRow(w io.Writer) {
	fmt.Fprint(w, "  algorithm")
	for _, column := range s.Columns {
		fmt.Fprintf(w, "\t%s", column.Title)
	}
	if s.TextColumn != nil {
		fmt.Fprintf(w, "\t%s", s.TextColumn.Title)
	}
	fmt.Fprintln(w)
}

func (s section) writeRows(w io.Writer, results []analysis.Result) {
	rows := s.buildCells(results)
	// Values are right-aligned, so that the bars in a column start at the same character offset.
	valueWidths := make([]int, len(s.Columns))
	for _, row := range rows {
		for columnIndex, cell := range row {
			valueWidths[columnIndex] = max(valueWidths[columnIndex], len(cell.Text))
		}
	}
	for rowIndex, row := range rows {
		fmt.Fprint(w, "  ", results[rowIndex].Algorithm)
		for columnIndex, cell := range row {
			fmt.Fprintf(w, "\t%*s%s", valueWidths[columnIndex], cell.Text, formatBar(cell.BarLength))
		}
		if s.TextColumn != nil {
			fmt.Fprintf(w, "\t%s", s.TextColumn.getText(&results[rowIndex]))
		}
		fmt.Fprintln(w)
	}
}

// formatBar returns a space and a horizontal bar for a length from 0 to 1, or "" if the bar rounds to zero width.
func formatBar(length float64) string {
	eighths := int(math.Round(length * maxBarWidth * 8))
	if eighths == 0 {
		return ""
	}
	return " " + strings.Repeat("█", eighths/8) + partialBlocks[eighths%8]
}

// WriteDifference writes a summary of difference, and tables of its nodes and moves with at most maxRows rows each.
// Columns are separated by tabs, for the caller to align.
func WriteDifference(w io.Writer, difference *analysis.Difference, maxRows int) {
	formatShare := func(keyCount int) string { return formatPercent(float64(keyCount) / float64(difference.KeyCount)) }
	fmt.Fprintf(w, "%s moves %s of %s (%s). The minimum is %s.\n",
		difference.Algorithm, formatThousands(difference.MovedCount), formatCount(difference.KeyCount, "key"),
		formatShare(difference.MovedCount), formatPercent(difference.MinimumShare))
	if difference.MovedCount == 0 {
		return
	}
	fmt.Fprintf(w, "Between nodes that did not change: %s (%s).\n",
		formatThousands(difference.BetweenUnchangedCount), formatShare(difference.BetweenUnchangedCount))

	nodes := slices.Clone(difference.Nodes)
	slices.SortStableFunc(nodes, func(a, b analysis.NodeChange) int {
		return cmp.Compare(getAbsoluteChange(b), getAbsoluteChange(a))
	})
	fmt.Fprintln(w, "\nNODE\tSTATUS\tBEFORE\tAFTER\tCHANGE")
	for _, node := range nodes[:min(maxRows, len(nodes))] {
		fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%+d\n",
			node.Name, node.Status, node.OldKeyCount, node.NewKeyCount, node.NewKeyCount-node.OldKeyCount)
	}
	writeOmittedRowCount(w, len(nodes), maxRows)

	moves := difference.Moves
	fmt.Fprintln(w, "\nFROM\tTO\tKEYS\tSHARE")
	for _, move := range moves[:min(maxRows, len(moves))] {
		bar := formatBar(float64(move.KeyCount) / float64(moves[0].KeyCount))
		fmt.Fprintf(w, "%s\t%s\t%d\t%6s%s\n", move.From, move.To, move.KeyCount, formatShare(move.KeyCount), bar)
	}
	writeOmittedRowCount(w, len(moves), maxRows)
}

func getAbsoluteChange(node analysis.NodeChange) int {
	change := node.NewKeyCount - node.OldKeyCount
	return max(change, -change)
}

func writeOmittedRowCount(w io.Writer, rowCount, maxRows int) {
	if rowCount > maxRows {
		fmt.Fprintf(w, "... and %d more; --top or --json shows them\n", rowCount-maxRows)
	}
}
