package hashcmd

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
	"github.com/lbctl/lbctl/ring"
)

// setUpNodeFiles creates the node files that the command lines refer to: "one", "weighted", "zones", and "markup",
// whose node names contain HTML.

func TestLookupMatchesLibraries(t *testing.T) {
	setUpNodeFiles(t)
	nodes := hashtest.Must(readNodesFile("markup"))
	keys := []string{"x", "é", `"q"`, "#1", "42", "y", "z"}
	// The file has a byte-order mark, CRLF line endings and blank lines, as if a Windows editor had saved it.
	keyFile := "\ufeff" + strings.Join(keys, "\r\n\r\n")
	for _, selected := range algorithm.All() {
		picker := hashtest.Must(selected.NewPicker(nodes))
		var expected strings.Builder
		for _, key := range keys {
			fmt.Fprintf(&expected, "%s\t%s\n", key, nodes[picker.Lookup(selected.HashKey([]byte(key)))].Name)
		}
		arguments := "lookup --nodes markup --algorithm " + selected.Name
		var jsonAsTSV strings.Builder
		for _, result := range mustRunJSONCommand[[]lookupResult](t, keyFile, arguments) {
			fmt.Fprintf(&jsonAsTSV, "%s\t%s\n", result.Key, result.Node)
		}
		for variant, actual := range map[string]string{
			"keys as arguments":      mustRunCommand(t, "", arguments+" "+strings.Join(keys, " ")),
			"keys on standard input": mustRunCommand(t, keyFile, arguments),
			"JSON output":            jsonAsTSV.String(),
		} {
			if actual != expected.String() {
				t.Errorf("%s, %s: output = %q, expected %q", selected.Name, variant, actual, &expected)
			}
		}
	}
}

func TestLookupWithoutKeysPrintsEmptyArray(t *testing.T) {
	setUpNodeFiles(t)
	if actual := mustRunCommand(t, "", "lookup -a Ring --nodes one --json"); actual != "[]\n" {
		t.Errorf("output = %q, expected an empty array", actual)
	}
}

func TestLookupUsesKetamaKeyHash(t *testing.T) {
	setUpNodeFiles(t)
	nodes := hashtest.Must(readNodesFile("weighted"))
	ketama := hashtest.Must(ring.NewKetama(nodes))
	results := mustRunJSONCommand[[]lookupResult](t, generateKeyLines(200), "lookup -a ketama --nodes weighted")
	for _, result := range results {
		if expected := nodes[ketama.Lookup(result.Key)].Name; result.Node != expected {
			t.Fatalf("key %s: node = %s, expected %s", result.Key, result.Node, expected)
		}
	}
}

func TestLookupSpreadsReplicasOverZones(t *testing.T) {
	setUpNodeFiles(t)
	keys := generateKeyLines(200)
	for _, selected := range algorithm.All() {
		if !selected.SupportsReplicas {
			continue
		}
		arguments := "lookup --nodes zones -a " + selected.Name
		primaries := mustRunJSONCommand[[]lookupResult](t, keys, arguments)
		rows := strings.Split(mustRunCommand(t, keys, arguments+" --replicas 2"), "\n")
		for index, result := range mustRunJSONCommand[[]lookupResult](t, keys, arguments+" --replicas 2") {
			replicas := result.Replicas
			// Node d is the only node in its zone, so every replica list must include it.
			if replicas[0] != primaries[index].Node || replicas[0] == replicas[1] || !slices.Contains(replicas, "d") {
				t.Fatalf("%s: key %s has primary %s and replicas %v",
					selected.Name, result.Key, primaries[index].Node, replicas)
			}
			if expected := result.Key + "\t" + replicas[0] + "\t" + replicas[1]; rows[index] != expected {
				t.Fatalf("%s: row = %q, expected %q", selected.Name, rows[index], expected)
			}
		}
	}
}

func TestLookupPrintsResultBeforeInputEnds(t *testing.T) {
	setUpNodeFiles(t)
	stdinReader, stdinWriter := io.Pipe()
	stdoutReader, stdoutWriter := io.Pipe()
	exitStatus := make(chan int)
	go func() {
		exitStatus <- executeCommand(t, stdinReader, stdoutWriter, io.Discard, "lookup -a ring --nodes one")
	}()
	// If the result stays buffered, closing the pipe ends the read below.
	timeout := time.AfterFunc(time.Minute, func() { stdoutWriter.Close() })
	defer timeout.Stop()

	fmt.Fprintln(stdinWriter, "user:1")
	if actual, err := bufio.NewReader(stdoutReader).ReadString('\n'); actual != "user:1\ta\n" {
		t.Errorf("first line = %q, error = %v; expected the result for user:1", actual, err)
	}
	stdinWriter.Close()
	if status := <-exitStatus; status != 0 {
		t.Errorf("exit status = %d, expected 0", status)
	}
}
