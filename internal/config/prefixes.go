package config

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"reflect"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/textfile"
)

// maxPrefixesWithDuplicates bounds the memory of a list before its duplicates are removed.
const maxPrefixesWithDuplicates = 10 * spec.MaxPrefixes

// ReadPrefixes parses a file with a prefix or an IP address on each line. A "#" or a ";" starts
// a comment. fileName appears in errors.
func ReadPrefixes(input io.Reader, fileName string) ([]netip.Prefix, error) {
	text, err := textfile.ReadAll(input, MaxFileSize)
	if err != nil {
		return nil, &Error{File: fileName, Err: err}
	}
	var prefixes []netip.Prefix
	for lineNumber, line := range textfile.Lines(text) {
		if commentStart := bytes.IndexAny(line, "#;"); commentStart >= 0 {
			line = line[:commentStart]
		}
		prefixes, err = AppendPrefixes(prefixes, string(line))
		if err != nil {
			return nil, &Error{File: fileName, Line: lineNumber, Err: err}
		}
	}
	// An empty file is more likely a failed download than a request to clear the list.
	if len(prefixes) == 0 {
		err := errors.New("the file has no prefix; to clear the list, specify none instead of the file")
		return nil, &Error{File: fileName, Err: err}
	}
	return prefixes, nil
}

// AppendPrefixes parses the comma- or space-separated prefixes in text, and appends them to prefixes.
func AppendPrefixes(prefixes []netip.Prefix, text string) ([]netip.Prefix, error) {
	for word := range strings.FieldsFuncSeq(text, isPrefixSeparator) {
		prefix, err := spec.ParsePrefix(word)
		if err != nil {
			return nil, err
		}
		prefixes = append(prefixes, prefix)
		if len(prefixes) > maxPrefixesWithDuplicates {
			return nil, spec.Errorf(spec.ErrLimitExceeded,
				"far over the limit of %d prefixes in a list; aggregate some into shorter prefixes", spec.MaxPrefixes)
		}
	}
	return prefixes, nil
}

// isPrefixSeparator reports whether c separates prefixes. Separators include the quotes of CSV files, and the
// byte-order mark, which can occur in the middle of concatenated files.
func isPrefixSeparator(c rune) bool {
	return c == ',' || c == '"' || c == '\ufeff' || unicode.IsSpace(c)
}

// A prefixItem is one item of an allow or deny list in a services file.
type prefixItem netip.Prefix

func (p *prefixItem) UnmarshalText(text []byte) error {
	prefix, err := spec.ParsePrefix(string(text))
	*p = prefixItem(prefix)
	return err
}

func decodePrefixes(node *yaml.Node, target *spec.Prefixes) (err error) {
	var items []prefixItem
	if err := decodeList(node, reflect.ValueOf(&items).Elem(), field{}); err != nil {
		return err
	}
	prefixes := make([]netip.Prefix, len(items))
	for i, item := range items {
		prefixes[i] = netip.Prefix(item)
	}
	*target, err = spec.NewPrefixes(prefixes)
	return err
}
