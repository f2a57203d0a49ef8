package mutation

import (
	"encoding/json/v2"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

// mutantVariable is the environment variable that holds the name of the active Go mutant. A mutant is a deliberate
// fault in the source, which a test must detect.
const mutantVariable = "LBCTL_TEST_MUTANT"

// selectorSource is added to each package that has a Go mutant. Its %s verb is the package name.
const selectorSource = `package %s

import "os"

var activeMutant = os.Getenv("` + mutantVariable + `")
`

// mustBuildTestBinary builds the tests of the package in the working directory, with every mutant selectable at run
// time. It returns the path of the binary.
func mustBuildTestBinary(t *testing.T, root string, mutants []Mutant) string {
	t.Helper()
	mutantsByPath := map[string][]Mutant{}
	for _, mutant := range mutants {
		if !mutant.isC() {
			path := filepath.Join(root, mutant.File)
			mutantsByPath[path] = append(mutantsByPath[path], mutant)
		}
	}
	sources := map[string]string{}
	for path, fileMutants := range mutantsByPath {
		source, err := os.ReadFile(path)
		testutil.Must(t, err)
		instrumented, packageName, err := instrumentGoSource(string(source), fileMutants)
		testutil.Must(t, err)
		sources[path] = instrumented
		sources[filepath.Join(filepath.Dir(path), "active_mutant.go")] = fmt.Sprintf(selectorSource, packageName)
	}
	if containsCMutant(mutants) {
		sources[filepath.Join(root, bpfDirectory, "mutant_object.go")] = objectLoaderSource
	}

	binary := filepath.Join(t.TempDir(), "mutants.test")
	build := exec.CommandContext(t.Context(), testutil.RequireProgram(t, "go"),
		"test", "-c", "-vet=off", "-ldflags=-s -w", "-overlay", mustWriteOverlay(t, sources), "-o", binary)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the tests with mutants: %v\n%s", err, output)
	}
	return binary
}

// mustWriteOverlay returns the path of a file for the go command's -overlay flag. The overlay replaces the content of
// each path in sources with the corresponding value.
func mustWriteOverlay(t *testing.T, sources map[string]string) string {
	t.Helper()
	directory := t.TempDir()
	replacements := map[string]string{}
	for path, source := range sources {
		replacement := filepath.Join(directory, strconv.Itoa(len(replacements))+"_"+filepath.Base(path))
		testutil.Must(t, os.WriteFile(replacement, []byte(source), 0o600))
		replacements[path] = replacement
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replacements})
	testutil.Must(t, err)
	overlayPath := filepath.Join(directory, "overlay.json")
	testutil.Must(t, os.WriteFile(overlayPath, overlay, 0o600))
	return overlayPath
}

// instrumentGoSource inserts, at the start of each function that a mutant changes, a branch that runs the mutated copy
// of the function's body if that mutant is active. The Original of each mutant must occur once in source.
func instrumentGoSource(source string, mutants []Mutant) (instrumented, packageName string, err error) {
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.SkipObjectResolution)
	if err != nil {
		return "", "", err
	}
	getOffset := func(position token.Pos) int { return int(position - file.FileStart) }

	var output strings.Builder
	copiedLength := 0
	appliedCount := 0
	for _, declaration := range file.Decls {
		function, ok := declaration.(*ast.FuncDecl)
		if !ok || function.Body == nil {
			continue
		}
		bodyStart := getOffset(function.Body.Lbrace) + len("{")
		body := source[bodyStart:getOffset(function.Body.Rbrace)]
		resultList := ""
		if results := function.Type.Results; results != nil {
			resultList = source[getOffset(results.Pos()):getOffset(results.End())]
		}
		output.WriteString(source[copiedLength:bodyStart])
		copiedLength = bodyStart
		for _, mutant := range mutants {
			if strings.Contains(body, mutant.Original) {
				output.WriteString(formatMutantBranch(mutant, body, resultList))
				appliedCount++
			}
		}
	}
	if appliedCount != len(mutants) {
		return "", "", fmt.Errorf("%d mutants lie outside a function body", len(mutants)-appliedCount)
	}
	output.WriteString(source[copiedLength:])
	if _, err := parser.ParseFile(token.NewFileSet(), "", output.String(), parser.SkipObjectResolution); err != nil {
		return "", "", fmt.Errorf("parse the mutated source: %w", err)
	}
	return output.String(), file.Name.Name, nil
}

// formatMutantBranch wraps the mutated body in a function literal, which gives its labels a scope of their own.
func formatMutantBranch(mutant Mutant, body, resultList string) string {
	call := fmt.Sprintf("func() %s {%s}()", resultList, strings.Replace(body, mutant.Original, mutant.Replacement, 1))
	if resultList == "" {
		return fmt.Sprintf("\nif activeMutant == %q { %s; return }\n", mutant.Name, call)
	}
	return fmt.Sprintf("\nif activeMutant == %q { return %s }\n", mutant.Name, call)
}
