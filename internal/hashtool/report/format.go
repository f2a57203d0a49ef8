package report

import (
	"fmt"
	"strconv"
)

func formatPercent(fraction float64) string { return fmt.Sprintf("%.2f%%", 100*fraction) }
func formatRatio(ratio float64) string      { return fmt.Sprintf("%.2fx", ratio) }
func formatDecimal(value float64) string    { return fmt.Sprintf("%.2f", value) }
func formatInteger(value float64) string    { return fmt.Sprintf("%.0f", value) }

func formatNanoseconds(duration float64) string {
	return formatWithUnit(duration, "ns", "us", "ms", "s")
}
func formatBytes(size float64) string { return formatWithUnit(size, "B", "kB", "MB", "GB") }

// formatWithUnit formats value, which is in units[0], with three significant digits. Each of units is 1,000 times the
// previous one.
func formatWithUnit(value float64, units ...string) string {
	// A value of 999.5 or more would round to four digits.
	for value >= 999.5 && len(units) > 1 {
		value /= 1000
		units = units[1:]
	}
	return fmt.Sprintf("%.3g %s", value, units[0])
}

// formatCount returns count followed by noun, in the plural unless count is 1.
func formatCount(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return formatThousands(count) + " " + noun
}

// formatThousands formats a non-negative count with commas as thousands separators.
func formatThousands(count int) string {
	if count < 1000 {
		return strconv.Itoa(count)
	}
	return fmt.Sprintf("%s,%03d", formatThousands(count/1000), count%1000)
}
