package mutation

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

const (
	// bpfDirectory holds the C source and the Go package that embeds the compiled object.
	bpfDirectory = "bpf"
	// objectVariable is the environment variable that holds the path of a BPF object to load instead of the embedded
	// one.
	objectVariable = "LBCTL_TEST_MUTANT_OBJECT"
)

// objectLoaderSource is added to package bpf. _BalancerBytes is the variable in which bpf2go embeds the object.
const objectLoaderSource = `package bpf

import "os"

func init() {
	if path := os.Getenv("` + objectVariable + `"); path != "" {
		object, err := os.ReadFile(path)
		if err != nil {
			panic(err)
		}
		_BalancerBytes = object
	}
}
`

var compilerFlagsPattern = regexp.MustCompile(`BPF2GO_CFLAGS='(.*)'`)

func containsCMutant(mutants []Mutant) bool { return slices.ContainsFunc(mutants, Mutant.isC) }

// readBPFCompilerFlags returns the flags with which 'make generate' compiles the BPF program.
func readBPFCompilerFlags(root string) ([]string, error) {
	makefile, err := os.ReadFile(filepath.Join(root, "Makefile"))
	if err != nil {
		return nil, err
	}
	match := compilerFlagsPattern.FindSubmatch(makefile)
	if match == nil {
		return nil, errors.New("the Makefile does not set BPF2GO_CFLAGS='...'")
	}
	machine, err := exec.Command("uname", "-m").Output()
	if err != nil {
		return nil, err
	}
	flags := strings.ReplaceAll(string(match[1]), "$(shell uname -m)", strings.TrimSpace(string(machine)))
	return strings.Fields(flags), nil
}

// mustCompileBPFObject compiles a copy of the BPF program with mutants (deliberate faults in the source) applied, and
// returns the path of the object.
func mustCompileBPFObject(t *testing.T, root string, mutants ...Mutant) string {
	t.Helper()
	clang := testutil.RequireProgram(t, "clang-19")
	copyRoot := t.TempDir()
	sourceDirectory := filepath.Join(copyRoot, bpfDirectory)
	testutil.Must(t, os.CopyFS(sourceDirectory, os.DirFS(filepath.Join(root, bpfDirectory))))
	for _, mutant := range mutants {
		path := filepath.Join(copyRoot, mutant.File)
		source, err := os.ReadFile(path)
		testutil.Must(t, err)
		mutated := strings.Replace(string(source), mutant.Original, mutant.Replacement, 1)
		testutil.Must(t, os.WriteFile(path, []byte(mutated), 0o600))
	}

	flags, err := readBPFCompilerFlags(root)
	testutil.Must(t, err)
	// A mutant may leave a variable unused or code unreachable, so -w disables warnings.
	flags = append(flags, "-w", "-target", "bpfel", "-c", "balancer.c", "-o", "mutant.o")
	compile := exec.CommandContext(t.Context(), clang, flags...)
	compile.Dir = sourceDirectory
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("compile the BPF program: %v\n%s", err, output)
	}
	return filepath.Join(sourceDirectory, "mutant.o")
}
