package report

import (
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
	"github.com/lbctl/lbctl/internal/hashtool/analysis"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

// The template refers to struct fields by name, so only executing it detects a renamed field.
func TestWriteHTMLRendersEveryChartAndColumn(t *testing.T) {
	config := analysis.Config{
		Algorithms:     []algorithm.Algorithm{hashtest.Must(algorithm.Parse("jump"))},
		Nodes:          hashtest.NewNodes(20, 1),
		Keys:           analysis.GenerateKeys(1000),
		FailedNode:     "node-3",
		ReportProgress: func(string) {},
	}
	var page strings.Builder
	if err := WriteHTML(&page, config, hashtest.Must(analysis.Run(config))); err != nil {
		t.Fatal(err)
	}
	const (
		failureChartCount = 3
		sectionCount      = 7
		lineChartCount    = 3
	)
	for fragment, expectedCount := range map[string]int{
		"<h1>Consistent hashing on 20 nodes, 1,000 keys</h1>": 1,

		"<bdi>node-3</bdi>":         1,
		"<g><path ":                 2 * failureChartCount,
		">8 more, each up to<":      failureChartCount,
		`<th scope="row">jump</th>`: sectionCount,
		`<td class="text-column"`:   1,
		"<br>scale ":                lineChartCount,
		`<polyline points="0.0,`:    lineChartCount,
	} {
		if actualCount := strings.Count(page.String(), fragment); actualCount != expectedCount {
			t.Errorf("the page contains %q %d times, expected %d", fragment, actualCount, expectedCount)
		}
	}
}

func TestValueFormats(t *testing.T) {
	for _, test := range []struct{ actual, expected string }{
		{formatNanoseconds(999.4), "999 ns"},
		{formatNanoseconds(999.6), "1 us"},
		{formatBytes(131_074), "131 kB"},
		{formatCount(1, "key"), "1 key"},
		{formatCount(1_002_003, "key"), "1,002,003 keys"},
		{formatBar(0.001), ""},
		{formatBar(0.25), " ██▌"},
	} {
		if test.actual != test.expected {
			t.Errorf("text = %q, expected %q", test.actual, test.expected)
		}
	}
}
