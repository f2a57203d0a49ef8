package hashcmd

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
	"github.com/lbctl/lbctl/internal/hashtool/analysis"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

// setUpNodeFiles creates the node files that the command lines refer to, such as "three" with the nodes a, b and c.

func TestDiffMatchesLookup(t *testing.T) {
	type nodePair struct{ from, to string }
	const keyCount = 2000
	setUpNodeFiles(t)
	keys := generateKeyLines(keyCount)
	for _, selected := range algorithm.All() {
		before := mustRunJSONCommand[[]lookupResult](t, keys, "lookup --nodes three -a "+selected.Name)
		after := mustRunJSONCommand[[]lookupResult](t, keys, "lookup --nodes four -a "+selected.Name)
		expectedMoves := map[nodePair]int{}
		movedCount := 0
		for index := range after {
			if before[index].Node != after[index].Node {
				expectedMoves[nodePair{before[index].Node, after[index].Node}]++
				movedCount++
			}
		}
		arguments := "diff --nodes three --to four --keys - -a " + selected.Name
		difference := mustRunJSONCommand[analysis.Difference](t, keys, arguments)
		areCountsEqual := difference.KeyCount == keyCount && difference.MovedCount == movedCount
		if !areCountsEqual || len(difference.Moves) != len(expectedMoves) {
			t.Errorf("%s: difference = %+v, expected the moves %v", selected.Name, difference, expectedMoves)
		}
		text := strings.Join(strings.Fields(mustRunCommand(t, keys, arguments)), " ")
		for _, move := range difference.Moves {
			if expected := expectedMoves[nodePair{move.From, move.To}]; move.KeyCount != expected {
				t.Errorf("%s: move = %+v, expected %d keys", selected.Name, move, expected)
			}
			if !strings.Contains(text, fmt.Sprint(move.From, " ", move.To, " ", move.KeyCount)) {
				t.Errorf("%s: move %+v is missing from the text output %q", selected.Name, move, text)
			}
		}
	}
}

func TestRouteEndsAtOwner(t *testing.T) {
	setUpNodeFiles(t)
	results := mustRunJSONCommand[[]lookupResult](t, generateKeyLines(30), "lookup --nodes four -a chord")
	for _, result := range results {
		arguments := "route --nodes four --from b " + result.Key
		route := mustRunJSONCommand[chordRoute](t, "", arguments)
		if route.Path[0].Node != "b" || route.Path[route.HopCount].Node != result.Node || route.Owner != result.Node {
			t.Errorf("route = %+v, expected a path from b to %s", route, result.Node)
		}
		if text := mustRunCommand(t, "", arguments); !strings.HasSuffix(text, "belongs to "+result.Node+"\n") {
			t.Errorf("output = %q, expected the owner %s", text, result.Node)
		}
	}
}

func TestAnalyzeDefaults(t *testing.T) {
	report := mustRunJSONCommand[analysis.Report](t, "", "analyze --count 2 --key-count 1")
	if len(report.Results) != len(algorithm.All())+1 || report.FailedNode != "node-1" {
		t.Errorf("report = %+v, expected every algorithm and ring:1, with node-1 failed", report)
	}
}

func TestAnalyzeWritesTextAndEscapedHTML(t *testing.T) {
	setUpNodeFiles(t)
	text := mustRunCommand(t, generateKeyLines(500), "analyze --nodes markup --keys - -a maglev:251,ring --html page")
	page := string(hashtest.Must(os.ReadFile("page")))
	// The "heirs" of a failed node are the nodes that receive its keys.
	for _, expected := range []string{
		"500 keys", "maglev:251", "balance", "monotonicity", "spread and load", "smoothness", "heirs", "hit ratio",
		"memory",
	} {
		if !strings.Contains(strings.ToLower(text), expected) || !strings.Contains(strings.ToLower(page), expected) {
			t.Errorf("%q is missing from the text output or the HTML report", expected)
		}
	}
	for _, expected := range []string{"&lt;script&gt;alert(1)", "&amp;amp;", "One node receives every key"} {
		if !strings.Contains(page, expected) {
			t.Errorf("%q is missing from the HTML report", expected)
		}
	}
	// html/template substitutes ZgotmplZ for a value that it rejects as unsafe.
	for _, forbidden := range []string{"<script", "<img", "href=", "url(", "ZgotmplZ", "NaN"} {
		if strings.Contains(page, forbidden) {
			t.Errorf("the HTML report contains %q", forbidden)
		}
	}
}

func TestErrorMessagesAndExitStatuses(t *testing.T) {
	const stdinWithInvalidKey = "valid\ninvalid\tkey\n"
	setUpNodeFiles(t)
	for _, test := range []struct {
		arguments      string
		expectedStatus int
		expectedStderr string
	}{
		{"lookup -a chord --nodes weighted k", 0, "regardless of its weight"},
		{"lookup --nodes three k", 2, `"algorithm" not set`},
		{"lookup -a magic --nodes three k", 2, "one of modulo, maglev"},
		{"lookup -a maglev:100 --nodes three k", 2, "97 or 101"},
		{"lookup -a ring:0 --nodes three k", 2, "positive integer"},
		{"lookup -a jump:3 --nodes three k", 2, "no size parameter"},
		{"lookup -a ring --nodes three --replicas 0 k", 2, "at least 1"},
		{"lookup -a jump --nodes three --replicas 2 k", 2, "use one of ring"},
		{"lookup -a ring --nodes three --replicas 4 k", 1, "lower --replicas"},
		{"lookup -a ring --nodes missing k", 1, "missing"},
		{"lookup -a ring --nodes invalid k", 1, "invalid, line 2"},
		{"lookup -a ring --nodes empty k", 1, "no nodes"},
		{"lookup -a ring --nodes three", 1, "standard input, line 2"},
		{"analyze", 2, "[nodes count]"},
		{"analyze --count 3 --nodes three", 2, "[nodes count]"},
		{"analyze --count 0", 2, "expected 2 to"},
		{"analyze --count 3 --key-count 0", 2, "at least 1"},
		{"analyze --count 3 -a ring,x", 2, "unknown algorithm"},
		{"analyze --count 3 --fail x", 1, `such as "node-1"`},
		{"analyze --count 3 --keys empty", 1, "no keys"},
		{"analyze --nodes one", 1, "at least 2 nodes"},
		{"analyze --count 3 -a jump --key-count 9 --html missing/page", 1, "write HTML report"},
		{"diff -a ring --nodes three", 2, `"to" not set`},
		{"diff -a ring --nodes three --to invalid", 1, "invalid, line 2"},
		{"diff -a ring --nodes three --to four --keys missing", 1, "read keys"},
		{"route --nodes three --from a", 2, "1 arg"},
		{"route --nodes three --from z k", 1, `no node "z"`},
	} {
		var stderr strings.Builder
		status := executeCommand(t, strings.NewReader(stdinWithInvalidKey), io.Discard, &stderr, test.arguments)
		if status != test.expectedStatus || !strings.Contains(stderr.String(), test.expectedStderr) {
			t.Errorf("%s: exit status %d with %q, expected %d with %q",
				test.arguments, status, &stderr, test.expectedStatus, test.expectedStderr)
		}
	}
}

func TestAlgorithmCompletion(t *testing.T) {
	for arguments, expectedPrefix := range map[string]string{
		"lookup --algorithm ma":       "maglev\t",
		"analyze --algorithm ring,ke": "ring,ketama\t",
	} {
		if actual := mustRunCommand(t, "", "__complete "+arguments); !strings.HasPrefix(actual, expectedPrefix) {
			t.Errorf("%s: completions = %q, expected prefix %q", arguments, actual, expectedPrefix)
		}
	}
}

func TestProgressIsThrottled(t *testing.T) {
	var output strings.Builder
	newProgressPrinter(&output, time.Hour)("throttled")
	newProgressPrinter(&output, 0)("printed")
	if actual := output.String(); strings.Contains(actual, "throttled") || !strings.HasSuffix(actual, "] printed\n") {
		t.Errorf("output = %q, expected only the step \"printed\"", actual)
	}
}
