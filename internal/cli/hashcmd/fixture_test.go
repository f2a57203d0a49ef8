package hashcmd

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/cli/command"
)

// A lookupResult is one element of the output of 'lbctl hash lookup --json'.
type lookupResult struct {
	Key      string   `json:"key"`
	Node     string   `json:"node"`
	Replicas []string `json:"replicas"`
}

// setUpNodeFiles changes the test's working directory to a temporary directory that holds several node files.
func setUpNodeFiles(t *testing.T) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{
		"one":      "a\n",
		"three":    "a\nb\nc\n",
		"four":     "a\nb\nc\nd\n",
		"zones":    "a zone=x\nb zone=x\nc zone=x\nd zone=y\n",
		"weighted": "a\nb weight=3\n",
		"invalid":  "a\nb weight=x\n",
		"empty":    "",
		"markup":   "</title><script>alert(1)</script>\n\"><img/src=x/onerror=alert(2)>\n'{{.}}\\&amp;\n",
	} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// executeCommand runs 'lbctl hash' with the space-separated arguments, and returns the exit status.
func executeCommand(t testing.TB, stdin io.Reader, stdout, stderr io.Writer, arguments string) int {
	env := &command.Environment{Stdin: stdin, Stdout: stdout, Stderr: stderr}
	return command.Execute(t.Context(), env, NewCommand(env), strings.Fields(arguments))
}

// mustRunCommand returns the standard output of a command that must succeed.
func mustRunCommand(t *testing.T, stdin, arguments string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	if status := executeCommand(t, strings.NewReader(stdin), &stdout, &stderr, arguments); status != 0 {
		t.Fatalf("%s: exit status %d: %s", arguments, status, &stderr)
	}
	return stdout.String()
}

// mustRunJSONCommand runs a command with --json, and decodes its output.
func mustRunJSONCommand[T any](t *testing.T, stdin, arguments string) T {
	t.Helper()
	var result T
	if err := json.Unmarshal([]byte(mustRunCommand(t, stdin, arguments+" --json")), &result); err != nil {
		t.Fatalf("%s: %v", arguments, err)
	}
	return result
}

// generateKeyLines returns count distinct keys, one per line.
func generateKeyLines(count int) string {
	var keys strings.Builder
	for index := range count {
		fmt.Fprintln(&keys, index)
	}
	return keys.String()
}
