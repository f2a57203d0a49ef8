package textfile_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/lbctl/lbctl/internal/textfile"
)

func TestEveryEncodingDecodesToUTF8(t *testing.T) {
	for name, test := range map[string]struct{ input, expected string }{
		"empty":                          {"", ""},
		"shorter than a byte-order mark": {"a", "a"},
		"UTF-8":                          {"aé\n", "aé\n"},
		"UTF-8 with byte-order mark":     {"\ufeffaé\n", "aé\n"},
		"UTF-16 little-endian":           {"\xff\xfea\x00\xe9\x00\n\x00", "aé\n"},
		"UTF-16 big-endian":              {"\xfe\xff\x00a\x00\xe9\x00\n", "aé\n"},
		"invalid UTF-8 is unchanged":     {"\ufeffa\xe9\n", "a\xe9\n"},
	} {
		actual, err := textfile.ReadAll(strings.NewReader(test.input), len(test.input))
		if err != nil || string(actual) != test.expected {
			t.Errorf("%s: ReadAll returned %q, %v; expected %q", name, actual, err, test.expected)
		}
		actual, err = io.ReadAll(textfile.NewReader(iotest.OneByteReader(strings.NewReader(test.input))))
		if err != nil || string(actual) != test.expected {
			t.Errorf("%s: NewReader produced %q, %v; expected %q", name, actual, err, test.expected)
		}
	}
}

func TestInputOverTheSizeLimitIsRejected(t *testing.T) {
	for maxSize, expected := range map[int]string{10: "limit of 10 bytes", 1 << 20: "limit of 1 MiB"} {
		_, err := textfile.ReadAll(strings.NewReader(strings.Repeat("a", maxSize+1)), maxSize)
		if _, ok := errors.AsType[*textfile.TooLargeError](err); !ok || !strings.Contains(err.Error(), expected) {
			t.Errorf("got error %v, expected a TooLargeError containing %q", err, expected)
		}
	}
}

func TestReadFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "input.txt")
	if _, err := textfile.ReadFile(path, 100); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("missing file: got error %v, expected fs.ErrNotExist", err)
	}
	if err := os.WriteFile(path, []byte("\ufefftext"), 0o600); err != nil {
		t.Fatal(err)
	}
	if actual, err := textfile.ReadFile(path, 100); err != nil || string(actual) != "text" {
		t.Errorf(`got %q, %v; expected "text"`, actual, err)
	}
}

func TestLinesAcceptsEveryLineEnding(t *testing.T) {
	for text, expected := range map[string][]string{
		"":             nil,
		"a":            {"a"},
		"a\n\nb\n":     {"a", "", "b"},
		"a\r\n\r\nb":   {"a", "", "b"},
		"a\r\rb\r":     {"a", "", "b"},
		"a\r\r\nb\n\r": {"a", "", "b", ""},
	} {
		var actual []string
		for number, line := range textfile.Lines([]byte(text)) {
			actual = append(actual, string(line))
			if number != len(actual) {
				t.Errorf("%q: line %d has number %d", text, len(actual), number)
			}
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("%q: got lines %q, expected %q", text, actual, expected)
		}
	}
}
