package mutation

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/lbctl/lbctl/internal/testutil"
)

// exampleModule has the layout of this repository, and a test that checks one Go function and one C constant. A mutant
// is a deliberate fault in its source, which that test must detect.
var exampleModule = fstest.MapFS{
	"go.mod":   {Data: []byte("module example\n\ngo 1.27\n")},
	"Makefile": {Data: []byte("generate:\n\tBPF2GO_CFLAGS='-O2 -Wall -Werror' go generate\n")},

	"bpf/balancer.c":   {Data: []byte("#include \"lib/marker.h\"\n")},
	"bpf/lib/marker.h": {Data: []byte("const char marker[] = \"original marker\";\n")},
	"bpf/bpf.go": {Data: []byte(`package bpf

var _BalancerBytes = []byte("original marker")

func GetObject() string { return string(_BalancerBytes) }
`)},

	"sum.go": {Data: []byte(`package example

const initialSum = 0

func sumAll(values []int) (sum int) {
	sum = initialSum
	for _, value := range values {
		addTo(&sum, value)
	}
	return
}

func addTo(sum *int, value int) { *sum += value }
`)},
	"sum_test.go": {Data: []byte(`package example

import (
	"strings"
	"testing"

	"example/bpf"
)

func TestExample(t *testing.T) {
	if sumAll([]int{1, 2}) != 3 || !strings.Contains(bpf.GetObject(), "original marker") {
		t.Error("fault detected")
	}
}
`)},
}

var exampleSuite = Suite{
	Test:           "TestExample",
	ExpectedOutput: "fault detected",
	Mutants: []Mutant{
		{Name: "expression", File: "sum.go", Original: "range values", Replacement: "range values[1:]"},
		{Name: "same function", File: "sum.go", Original: "sum = initialSum", Replacement: "sum = 1"},
		{Name: "function without results", File: "sum.go", Original: "*sum += value", Replacement: ""},
		{Name: "C header", File: "bpf/lib/marker.h", Original: "original", Replacement: "mutated"},
	},
}

func mustWriteExampleModule(t *testing.T) (root string) {
	t.Helper()
	root = t.TempDir()
	testutil.Must(t, os.CopyFS(root, exampleModule))
	return root
}

func TestGoAndCMutantsAreDetected(t *testing.T) {
	t.Chdir(mustWriteExampleModule(t))
	exampleSuite.ExpectApplicable(t)
	exampleSuite.ExpectDetected(t)
}

func TestInapplicableMutantsAreReported(t *testing.T) {
	root := mustWriteExampleModule(t)
	testutil.Must(t, exampleSuite.validate(root))
	for expected, mutants := range map[string][]Mutant{
		"no such file":             {{Name: "a", File: "missing.go", Original: "x"}},
		"occurs 0 times":           {{Name: "a", File: "bpf/lib/marker.h", Original: "absent"}},
		"occurs 2 times":           {{Name: "a", File: "sum.go", Original: "initialSum"}},
		"outside a function body":  {{Name: "a", File: "sum.go", Original: "= 0", Replacement: "= 1"}},
		"parse the mutated source": {{Name: "a", File: "sum.go", Original: "range values", Replacement: "("}},
		"equals the original":      {{Name: "a", File: "sum.go", Original: "return", Replacement: "return"}},
		"not unique":               {exampleSuite.Mutants[0], exampleSuite.Mutants[0]},
	} {
		if err := (Suite{Mutants: mutants}).validate(root); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("validate returned %v, expected an error that contains %q", err, expected)
		}
	}
}
