package compat

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// The tests in this file cover released names that appear only in the output of a daemon that runs as root. They check
// that each name is still a string literal in the source. The end-to-end tests check when the daemon emits it.

func TestEventNames(t *testing.T) {
	eventPattern := regexp.MustCompile(`^(backend|capture|cluster|events|node|peer|service)\.[a-z_]+$`)
	literals := mustListStringLiterals(t, "api", "internal")
	eventNames := slices.DeleteFunc(literals, func(literal string) bool { return !eventPattern.MatchString(literal) })
	expectGoldenLines(t, "events.txt", eventNames)
}

// No pattern distinguishes these names from other literals, so they are listed here instead of in a golden file.
func TestDocumentedLiterals(t *testing.T) {
	for _, test := range []struct {
		description string
		directory   string
		released    []string
	}{
		{
			"event attribute", "internal",
			[]string{"service", "backend", "backends", "diff", "reason", "slots_moved", "peer", "peers", "version"},
		},
		{"event attribute", "internal/eventlog", []string{"count", "login", "pid", "user"}},
		{
			"doctor check", "internal/doctor",
			[]string{
				"kernel", "privileges", "bpffs", "interface", "xdp", "offloads", "next-hops", "mtu", "backends", "nat",
			},
		},
		{"XDP mode", "internal/dataplane/xdp", []string{"detached", "generic", "native"}},
		{"BGP action for an unhealthy VIP", "internal/config", []string{"withdraw", "demote"}},
	} {
		for _, name := range findMissingLines(test.released, mustListStringLiterals(t, test.directory)) {
			t.Errorf("released %s %q is not a string literal in %s", test.description, name, test.directory)
		}
	}
}

// mustListStringLiterals returns the string literals in the non-test Go files below the directories, which are
// relative to repositoryRoot.
func mustListStringLiterals(t *testing.T, directories ...string) []string {
	t.Helper()
	var literals []string
	visit := func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && strings.Contains(entry.Name(), "test"):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		source, err := os.ReadFile(path)
		literals = append(literals, scanStringLiterals(source)...)
		return err
	}
	for _, directory := range directories {
		if err := filepath.WalkDir(filepath.Join(repositoryRoot, directory), visit); err != nil {
			t.Fatal(err)
		}
	}
	return literals
}

func scanStringLiterals(source []byte) []string {
	var tokenizer scanner.Scanner
	tokenizer.Init(token.NewFileSet().AddFile("", -1, len(source)), source, nil, 0)
	var literals []string
	for {
		_, kind, text := tokenizer.Scan()
		if kind == token.EOF {
			return literals
		}
		if value, err := strconv.Unquote(text); kind == token.STRING && err == nil {
			literals = append(literals, value)
		}
	}
}
