package compat

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// repositoryRoot is relative to this package's directory, which is the working directory of its tests.
const repositoryRoot = "../.."

var shouldUpdate = flag.Bool("update", false, "add the current interface to the golden files")

// expectGoldenLines fails the test for each line of testdata/fileName that is not in actual.
func expectGoldenLines(t *testing.T, fileName string, actual []string) {
	t.Helper()
	path := filepath.Join("testdata", fileName)
	content, err := os.ReadFile(path)
	if err != nil && !*shouldUpdate {
		t.Fatal(err)
	}
	released := strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' })
	for _, line := range findMissingLines(released, actual) {
		t.Errorf("%s: released interface was renamed, changed or removed: %s", path, line)
	}
	if *shouldUpdate {
		merged := slices.Compact(slices.Sorted(slices.Values(slices.Concat(released, actual))))
		if err := os.WriteFile(path, []byte(strings.Join(merged, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func findMissingLines(released, actual []string) []string {
	return slices.DeleteFunc(slices.Clone(released), func(line string) bool { return slices.Contains(actual, line) })
}

func TestComparisonRejectsRenamesAndAcceptsAdditions(t *testing.T) {
	released := []string{"--mode", "--weight"}
	if missing := findMissingLines(released, []string{"--backup", "--mode", "--weight"}); len(missing) > 0 {
		t.Errorf("after an addition: missing lines = %q, expected none", missing)
	}
	missing := findMissingLines(released, []string{"--mode", "--weights"})
	if !slices.Equal(missing, []string{"--weight"}) {
		t.Errorf("after a rename: missing lines = %q, expected --weight", missing)
	}
}
