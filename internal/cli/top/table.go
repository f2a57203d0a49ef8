//go:build linux

package top

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/lbctl/lbctl/api"
)

// Column widths, in characters.
const (
	minNameWidth   = 8
	stateWidth     = 10
	numberWidth    = 8
	minDetailWidth = 20
)

const (
	maxNumberColumns = 5
	// The name column shrinks so that at least minNumberColumns numeric columns fit.
	minNumberColumns = 2
)

// A tableLayout holds the display settings of the table.
type tableLayout struct {
	terminalWidth int
	hideBackends  bool
	sortByTraffic bool
}

type tableRow struct {
	style style
	name  string
	state string
	// numbers holds the numeric columns in descending order of importance, because the last columns are omitted on
	// a narrow terminal.
	numbers [maxNumberColumns]string
	detail  string
}

var headerRow = tableRow{
	style:   styleHeader,
	name:    "SERVICE / BACKEND",
	state:   "STATE",
	numbers: [...]string{"PKT/S", "BIT/S", "CONN/S", "SLOTS", "TRAFFIC"},
	detail:  "DETAIL",
}

// renderTable returns the header line, followed by the lines of the services and their backends.
func (l tableLayout) renderTable(frame Frame) []styledLine {
	rows := l.buildRows(frame)
	nameWidth := 0
	for _, row := range rows {
		nameWidth = max(nameWidth, utf8.RuneCountInString(row.name))
	}
	const stateWidthWithSeparator = 1 + stateWidth
	nameWidth = min(nameWidth, max(l.terminalWidth-stateWidthWithSeparator-minNumberColumns*numberWidth, minNameWidth))
	remainingWidth := l.terminalWidth - nameWidth - stateWidthWithSeparator
	numberColumns := min(max(remainingWidth/numberWidth, 0), maxNumberColumns)
	hasDetailColumn := remainingWidth-numberColumns*numberWidth >= minDetailWidth

	var lines []styledLine
	for _, row := range rows {
		text := fmt.Appendf(nil, "%-*s %*s", nameWidth, fitToWidth(row.name, nameWidth), stateWidth, row.state)
		for _, number := range row.numbers[:numberColumns] {
			text = fmt.Appendf(text, "%*s", numberWidth, number)
		}
		if hasDetailColumn {
			text = fmt.Append(text, "  ", row.detail)
		}
		lines = append(lines, styledLine{row.style, string(text)})
		// The cause of an error is shown at any width, on its own line if necessary.
		if !hasDetailColumn && row.style == styleError {
			lines = append(lines, styledLine{styleDim, "    " + row.detail})
		}
	}
	if len(frame.Services) == 0 {
		lines = append(lines, styledLine{styleDim, "No services. Add one with 'lbctl service add'."})
	}
	return lines
}

func (l tableLayout) buildRows(frame Frame) []tableRow {
	rows := []tableRow{headerRow}
	services := frame.Services
	if l.sortByTraffic {
		services = sortByPacketRate(services)
	}
	for _, service := range services {
		rows = append(rows, newServiceRow(service))
		if l.hideBackends {
			continue
		}
		backends := service.Backends
		if l.sortByTraffic {
			backends = sortByPacketRate(backends)
		}
		for _, backend := range backends {
			rows = append(rows, newBackendRow(backend))
		}
	}
	return rows
}

func (r trafficRates) packetRate() float64 { return r.Packets }

// sortByPacketRate returns a copy of items in descending order of packet rate.
func sortByPacketRate[T interface{ packetRate() float64 }](items []T) []T {
	return slices.SortedStableFunc(slices.Values(items), func(a, b T) int {
		return cmp.Compare(b.packetRate(), a.packetRate())
	})
}

func newServiceRow(service serviceRates) tableRow {
	status := service.status
	row := tableRow{
		style: styleBold,
		name:  status.Label(),
		state: fmt.Sprintf("%d/%d", status.ActiveBackends, status.Backends),
		numbers: [maxNumberColumns]string{
			formatSI(service.Packets), formatSI(service.Bits), formatSI(service.Connections),
		},
		detail: fmt.Sprintf("%s, %s, %s", service.Address, status.Mode, status.Hash),
	}
	// A slot, or hash table entry, is unsettled while it tracks flows after a change of its backend.
	if unsettledCount := status.AdoptingSlots + status.HoldingSlots; unsettledCount > 0 {
		unsettledFraction := float64(unsettledCount) / float64(status.Slots)
		row.detail += fmt.Sprintf(", %s of slots unsettled", formatPercent(unsettledFraction))
	}
	switch {
	case status.AllDown:
		row.style = styleError
		row.state = "ALL DOWN"
		row.detail = "every backend is down, so all of them receive connections"
	case status.ActiveBackends == 0:
		row.style = styleError
		row.detail = "no backend is active"
	case slices.ContainsFunc(service.Backends, func(backend backendRates) bool { return backend.State == api.Down }):
		row.style = styleBoldWarning
	}
	return row
}

func newBackendRow(backend backendRates) tableRow {
	row := tableRow{
		style: styleNormal,
		name:  "  " + backend.Address.String(),
		state: string(backend.State),
		numbers: [...]string{
			formatSI(backend.Packets), formatSI(backend.Bits), formatSI(backend.Connections),
			formatPercent(backend.SlotShare), formatPercent(backend.TrafficShare),
		},
		detail: backend.Problem,
	}
	if !backend.Healthy {
		row.style = styleError
	} else if backend.State != api.Active {
		row.style = styleDim
	}
	return row
}
