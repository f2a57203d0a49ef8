package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/cli"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/cli/top"
	"github.com/lbctl/lbctl/internal/demo"
	"github.com/lbctl/lbctl/internal/hashtool/analysis"
)

// The golden file lists the released fields of each command's --json output, which must not be renamed or removed.
// The commands that are not listed here print an API type, or a services file.
func TestCommandJSONFields(t *testing.T) {
	var lines []string
	for name, outputType := range map[string]reflect.Type{
		"decap":        reflect.TypeFor[cli.DecapResult](),
		"demo":         reflect.TypeFor[demo.Report](),
		"hash analyze": reflect.TypeFor[analysis.Report](),
		"hash diff":    reflect.TypeFor[analysis.Difference](),
		"top":          reflect.TypeFor[top.Frame](),
		"unload":       reflect.TypeFor[cli.UnloadResult](),
	} {
		lines = append(lines, describeJSONType(name+": ", outputType)...)
	}

	directory := t.TempDir()
	nodeFiles := map[string]string{"nodes": "a\nb\n", "reweighted": "b weight=2\nc\n", "extended": "a\nb\nc\n"}
	for name, content := range nodeFiles {
		if err := os.WriteFile(filepath.Join(directory, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, test := range []struct{ name, arguments string }{
		{"hash lookup", "--algorithm ring --nodes DIR/nodes key"},
		{"hash route", "--nodes DIR/nodes --from a key"},
		{"hash diff", "--algorithm ring --nodes DIR/nodes --to DIR/reweighted --key-count 100"},
		{"hash diff", "--algorithm ring --nodes DIR/nodes --to DIR/extended --key-count 100"},
		{"validate", "--file -"},
	} {
		commandLine := test.name + " --json " + strings.ReplaceAll(test.arguments, "DIR", directory)
		visitJSONScalars(test.name+": ", mustRunJSONCommand(t, commandLine), func(path string, value any) {
			lines = append(lines, describeJSONType(path, reflect.TypeOf(value))...)
			// The status of a node in 'hash diff' is an enumerated value.
			if strings.HasSuffix(path, ".status") {
				lines = append(lines, fmt.Sprint(path, " = ", value))
			}
		})
	}
	expectGoldenLines(t, "command_json.txt", lines)
}

// mustRunJSONCommand runs a command with an empty services file on standard input, and decodes its output.
func mustRunJSONCommand(t *testing.T, commandLine string) any {
	t.Helper()
	var stdout, stderr bytes.Buffer
	env := &command.Environment{
		Stdin:  strings.NewReader("services: []"),
		Stdout: &stdout,
		Stderr: &stderr,
		Getenv: os.Getenv,
	}
	if status := cli.Run(t.Context(), env, strings.Fields(commandLine)); status != 0 {
		t.Fatalf("lbctl %s: exit status %d: %s", commandLine, status, &stderr)
	}
	var output any
	if err := json.Unmarshal(stdout.Bytes(), &output); err != nil {
		t.Fatalf("lbctl %s: %v", commandLine, err)
	}
	return output
}
