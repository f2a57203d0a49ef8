package report

import (
	_ "embed" // The go:embed directive requires this import.
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/hashtool/analysis"
)

const (
	// lineChartSize is the width and the height of a line chart's SVG viewBox in page.html.
	lineChartSize      = 100
	maxLineChartPoints = 200
)

//go:embed page.html
var pageTemplate string

// pageData is the input of page.html, which refers to these fields and to those of their types by name.
type pageData struct {
	Headline      string
	FailedNode    string
	FailureCharts []failureChart
	Tables        []htmlTable
}

type htmlTable struct {
	section
	// ChartScale describes the vertical range of the line charts.
	ChartScale string
	Rows       []htmlRow
}

type htmlRow struct {
	Algorithm string
	Cells     []cell
	// Text is the content of the section's TextColumn.
	Text string
	// ChartPoints is the points attribute of the SVG polyline in the section's ChartColumn.
	ChartPoints string
}

// WriteHTML writes report, which is the result of analysis.Run(config), as one self-contained page without scripts.
func WriteHTML(w io.Writer, config analysis.Config, report *analysis.Report) error {
	page, err := template.New("page").Funcs(template.FuncMap{"formatPercent": formatPercent}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	failureCharts, err := buildFailureCharts(config, report.NodeNames)
	if err != nil {
		return err
	}
	data := pageData{Headline: formatHeadline(report), FailedNode: report.FailedNode, FailureCharts: failureCharts}
	for _, section := range listSections(report) {
		data.Tables = append(data.Tables, newHTMLTable(section, report.Results))
	}
	return page.Execute(w, data)
}

func newHTMLTable(definition section, results []analysis.Result) htmlTable {
	table := htmlTable{section: definition}
	for i, cells := range definition.buildCells(results) {
		row := htmlRow{Algorithm: results[i].Algorithm, Cells: cells}
		if definition.TextColumn != nil {
			row.Text = definition.TextColumn.getText(&results[i])
		}
		table.Rows = append(table.Rows, row)
	}
	if definition.ChartColumn != nil {
		table.addLineCharts(results)
	}
	return table
}

// addLineCharts plots each row's series. All rows use one vertical scale, so that they can be compared.
func (t *htmlTable) addLineCharts(results []analysis.Result) {
	seriesByRow := make([][]float64, len(results))
	minValue := math.Inf(1)
	maxValue := math.Inf(-1)
	for i := range results {
		seriesByRow[i] = t.ChartColumn.getSeries(&results[i])
		minValue = min(minValue, slices.Min(seriesByRow[i]))
		maxValue = max(maxValue, slices.Max(seriesByRow[i]))
	}
	t.ChartScale = fmt.Sprintf("scale %.0f%% to %.0f%%", 100*minValue, 100*maxValue)
	for i, series := range seriesByRow {
		t.Rows[i].ChartPoints = formatChartPoints(series, minValue, maxValue)
	}
}

// formatChartPoints returns SVG coordinates for series, which must have at least two values. maxValue is at the top.
func formatChartPoints(series []float64, minValue, maxValue float64) string {
	// The lower bound prevents a division by zero if all values are equal.
	valueRange := max(maxValue-minValue, 1e-9)
	pointCount := min(len(series), maxLineChartPoints)
	var points strings.Builder
	for i := range pointCount {
		value := series[i*(len(series)-1)/(pointCount-1)]
		x := lineChartSize * float64(i) / float64(pointCount-1)
		y := lineChartSize - lineChartSize*(value-minValue)/valueRange
		fmt.Fprintf(&points, "%.1f,%.1f ", x, y)
	}
	return points.String()
}
