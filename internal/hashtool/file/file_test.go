package file

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

const testFileName = "input.txt"

// listEquivalentFiles returns text with different encodings, line endings and white space.
func listEquivalentFiles(text string) []string {
	return []string{
		text,
		strings.TrimSuffix(text, "\n"),
		"\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"\n " + strings.ReplaceAll(text, "\n", " \t\n\n"),
		hashtest.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)),
	}
}

func parseNodeFile(text string) ([]consistent.Node, error) {
	return ReadNodes(strings.NewReader(text), testFileName)
}

func formatNodeFile(nodes []consistent.Node) string {
	var text strings.Builder
	for _, node := range nodes {
		fmt.Fprintf(&text, "\n%s weight=%d", node.Name, node.Weight)
		if node.Zone != "" {
			text.WriteString(" zone=" + node.Zone)
		}
	}
	return text.String()
}

func parseKeyFile(text string) ([]string, error) {
	var keys []string
	err := ForEachKey(strings.NewReader(text), testFileName, func(key []byte) error {
		keys = append(keys, string(key))
		return nil
	})
	return keys, err
}

func isErrorOnLine(err error, lineNumber int) bool {
	return err != nil && strings.HasPrefix(err.Error(), fmt.Sprintf("%s, line %d: ", testFileName, lineNumber))
}

func TestReadNodesParsesAttributesAndComments(t *testing.T) {
	expected := []consistent.Node{{Name: "a", Weight: 1}, {Name: "b#2", Weight: 3, Zone: "Zürich"}, {Name: "c"}}
	for _, text := range listEquivalentFiles("a\n# comment\nb#2\tZone=Zürich  WEIGHT=3 # comment\nc weight=0\n") {
		if actual, err := parseNodeFile(text); err != nil || !slices.Equal(actual, expected) {
			t.Errorf("file %q: nodes = %v, error = %v; expected %v", text, actual, err, expected)
		}
	}
}

func TestReadNodesRejectsInvalidLine(t *testing.T) {
	for line, expected := range map[string]string{
		"a":                               "first on line 1",
		"b 3":                             `unexpected "3"`,
		"b wieght=3":                      "unexpected",
		"b zone=":                         "unexpected",
		"b weight=-1":                     "invalid weight",
		"b weight=1.5":                    "invalid weight",
		"b weight=1000001":                "invalid weight",
		"b zone=x zone=y":                 "twice",
		"weight=2":                        "not a name",
		"b,weight=2":                      "not a name",
		"b\x1b[2J":                        "U+001B",
		"\ufeffb":                         "U+FEFF",
		"caf\xe9":                         "UTF-8",
		"# x\rb":                          "carriage return",
		strings.Repeat("b", 2000):         "limit of 1024 bytes",
		strings.Repeat("b", maxLineBytes): "limit of 1 MiB",
	} {
		_, err := parseNodeFile("a\n\n" + line + "\n")
		if !isErrorOnLine(err, 3) || !strings.Contains(err.Error(), expected) {
			t.Errorf("line %.20q: error = %v, expected line 3 and %q", line, err, expected)
		}
	}
}

func TestReadNodesRejectsInvalidNodeList(t *testing.T) {
	tooManyNodes := formatNodeFile(hashtest.NewRandomPool(0, MaxNodes+1, 1))
	for text, expected := range map[string]string{
		"# comment\n":  "no nodes",
		"a weight=0\n": "weight above 0",
		tooManyNodes:   "limit of 65000 nodes",
	} {
		if _, err := parseNodeFile(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("file %.20q: error = %v, expected %q", text, err, expected)
		}
	}
}

// FuzzReadNodes checks that the nodes of any valid file are unchanged after they are formatted and parsed again.
func FuzzReadNodes(f *testing.F) {
	for _, text := range listEquivalentFiles("a weight=2 zone=x # c\nb\n") {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		expected, err := parseNodeFile(text)
		if err != nil {
			return
		}
		if actual, err := parseNodeFile(formatNodeFile(expected)); err != nil || !slices.Equal(actual, expected) {
			t.Errorf("after a round trip: nodes = %v, error = %v; expected %v", actual, err, expected)
		}
	})
}

func TestForEachKeyVisitsTrimmedLines(t *testing.T) {
	expected := []string{"user 1", "#tag", "é"}
	for _, text := range listEquivalentFiles("user 1\n#tag\né\n") {
		if actual, err := parseKeyFile(text); err != nil || !slices.Equal(actual, expected) {
			t.Errorf("file %q: keys = %q, error = %v; expected %q", text, actual, err, expected)
		}
	}
}

func TestForEachKeyPreservesInvalidUTF8(t *testing.T) {
	expected := []string{"\xff\x01"}
	if actual, err := parseKeyFile("\ufeff\xff\x01\n"); err != nil || !slices.Equal(actual, expected) {
		t.Errorf("keys = %q, error = %v; expected %q", actual, err, expected)
	}
}

func TestForEachKeyRejectsInvalidLine(t *testing.T) {
	for _, line := range []string{"a\tb", "a\rb", "a\x00", strings.Repeat("k", maxLineBytes)} {
		if _, err := parseKeyFile("\nvalid\n" + line + "\n"); !isErrorOnLine(err, 3) {
			t.Errorf("line %.20q: error = %v, expected an error on line 3", line, err)
		}
	}
}
