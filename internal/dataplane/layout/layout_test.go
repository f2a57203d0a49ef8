package layout

import (
	"encoding/json/jsontext"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/bpf"
)

// A layout is the versioned format of the XDP program's pinned maps: their records, which are C types, and their
// constants. testdata has a golden file for each version.

var recordLayout = flag.Bool("record-layout", false, "write the current layout to testdata")

func getGoldenPath(version uint32) string { return fmt.Sprintf("testdata/layout-%d.json", version) }

func mustGetCurrentLayout(t *testing.T) Layout {
	t.Helper()
	spec, err := bpf.LoadBalancer()
	if err != nil {
		t.Fatal(err)
	}
	current, err := FromSpec(spec)
	if err != nil {
		t.Fatal(err)
	}
	return current
}

func mustWriteGoldenFile(t *testing.T, layout Layout) {
	t.Helper()
	text, err := Marshal(layout)
	if err != nil {
		t.Fatal(err)
	}
	indented := jsontext.Value(text)
	if err := indented.Indent(); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(getGoldenPath(layout.Version), append(indented, '\n'), 0o644); err != nil {
		t.Fatal(err)
	}
}

func parseGoldenFile(version uint32) (Layout, error) {
	text, err := os.ReadFile(getGoldenPath(version))
	if err != nil {
		return Layout{}, err
	}
	return Parse(text)
}

func TestLayoutChangesOnlyWithItsVersion(t *testing.T) {
	current := mustGetCurrentLayout(t)
	if *recordLayout {
		mustWriteGoldenFile(t, current)
	}
	recorded, err := parseGoldenFile(current.Version)
	if err != nil || !reflect.DeepEqual(recorded, current) {
		t.Errorf("the layout of the pinned maps differs from %s (error: %v).\n"+
			"If that layout was released, increase LAYOUT_VERSION in bpf/layout.h. Then run\n"+
			"\tgo test ./internal/dataplane/layout -run %s -record-layout",
			getGoldenPath(current.Version), err, t.Name())
	}
}

func TestCheckConstants(t *testing.T) {
	newLayout := func(enumName string, enum Enum) Layout { return Layout{Enums: map[string]Enum{enumName: enum}} }
	for name, test := range map[string]struct {
		enumName      string
		from, to      Enum
		expectedError string
	}{
		"constant added":    {"layout", Enum{"A": 1}, Enum{"A": 1, "B": 2}, ""},
		"limit increased":   {"layout", Enum{"MAX_PAGES": 1}, Enum{"MAX_PAGES": 2}, ""},
		"counter reordered": {CounterEnum(bpf.BalancerMapDrops), Enum{"A": 1}, Enum{"A": 2}, ""},
		"limit decreased":   {"layout", Enum{"MAX_PAGES": 2}, Enum{"MAX_PAGES": 1}, "MAX_PAGES changed from 2 to 1"},
		"value increased":   {"layout", Enum{"A": 1}, Enum{"A": 2}, "A changed from 1 to 2"},
		"constant removed":  {"layout", Enum{"A": 0}, Enum{}, "A was removed"},
	} {
		t.Run(name, func(t *testing.T) {
			err := CheckConstants(newLayout(test.enumName, test.from), newLayout(test.enumName, test.to))
			if (err == nil) != (test.expectedError == "") || !strings.Contains(fmt.Sprint(err), test.expectedError) {
				t.Errorf("error = %v, expected %q", err, test.expectedError)
			}
		})
	}
}

// Equal records let an upgrade share the flow and NAT tables with the old program instead of copying them.
func TestLayout2EqualsLayout3AfterRenaming(t *testing.T) {
	renamed, err := parseGoldenFile(2)
	if err != nil {
		t.Fatal(err)
	}
	expected, err := parseGoldenFile(3)
	if err != nil {
		t.Fatal(err)
	}
	if renamed.Version != 2 {
		t.Errorf("version after renaming = %d, expected 2", renamed.Version)
	}
	if len(renamed.Records) != len(expected.Records) {
		t.Errorf("layout 2 has %d records, expected %d", len(renamed.Records), len(expected.Records))
	}
	for name, record := range renamed.Records {
		if !record.Equal(expected.Records[name]) {
			t.Errorf("record %s = %+v, expected %+v", name, record, expected.Records[name])
		}
	}
	if !reflect.DeepEqual(renamed.Enums, expected.Enums) {
		t.Errorf("enums = %v, expected %v", renamed.Enums, expected.Enums)
	}
}
