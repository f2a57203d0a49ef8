//go:build linux

package top

import (
	"fmt"
	"math"
	"strings"
	"unicode"
)

// A style is the parameter list of the ANSI SGR escape sequence that formats a line.
type style string

const (
	styleNormal      style = "0"
	styleBold        style = "1"
	styleDim         style = "2"
	styleHeader      style = "7"  // reverse video
	styleError       style = "31" // red
	styleWarning     style = "33" // yellow
	styleBoldWarning style = styleBold + ";" + styleWarning
)

type styledLine struct {
	style style
	text  string
}

var blankLine = styledLine{style: styleNormal}

// renderPlainText returns the lines of frame with no styles and no width limit.
func renderPlainText(frame Frame) string {
	layout := tableLayout{terminalWidth: math.MaxInt}
	var text strings.Builder
	for _, line := range append(renderSummary(frame), layout.renderTable(frame)...) {
		text.WriteString(fitToWidth(line.text, layout.terminalWidth))
		text.WriteByte('\n')
	}
	return text.String()
}

// fitToWidth truncates text to width characters. It also replaces control characters with spaces, because text may
// quote a backend's response, which must not be able to send escape sequences to the terminal.
func fitToWidth(text string, width int) string {
	characters := []rune(strings.TrimRight(text, " "))
	for index, character := range characters {
		if !unicode.IsPrint(character) {
			characters[index] = ' '
		}
	}
	if len(characters) > width {
		characters = append(characters[:max(width-1, 0)], '…')
	}
	return string(characters)
}

func formatPercent(fraction float64) string { return fmt.Sprintf("%.1f%%", 100*fraction) }

// formatSI formats value with an SI prefix in at most six characters, like 980 or 12.3k. Its thresholds are the
// values at which rounding adds a digit.
func formatSI(value float64) string {
	if value < 9.95 && value != math.Trunc(value) {
		return fmt.Sprintf("%.1f", value)
	}
	if value < 999.5 {
		return fmt.Sprintf("%.0f", value)
	}
	prefixes := "kMGTPE"
	value /= 1000
	for value >= 999.95 && len(prefixes) > 1 {
		value /= 1000
		prefixes = prefixes[1:]
	}
	return fmt.Sprintf("%.1f%c", value, prefixes[0])
}
