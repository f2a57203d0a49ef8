// Package config reads and writes the configuration files: the services, the host settings and
// prefix lists. Every parse error reports the file, the line and the cause.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/lbctl/lbctl/internal/textfile"
)

// The limits of a configuration file.
const (
	// MaxFileSize is in bytes.
	MaxFileSize = 64 << 20
	// MaxValues limits the YAML nodes after alias expansion, and so bounds the memory use.
	MaxValues = 8_000_000
	// maxScalarLength is in bytes.
	maxScalarLength = 4096
	// A scalar counts as one more value toward MaxValues for every bytesPerValue bytes of its length.
	bytesPerValue = 64
)

var (
	errEmptyFile     = errors.New("the file is empty, or has only comments")
	errTooManyValues = fmt.Errorf(
		"the file is over the limit of %d keys and values after alias expansion; use fewer backends", MaxValues)
)

// A document is a parsed YAML or JSON file. It retains the text for error messages.
type document struct {
	fileName string
	text     []byte
	root     *yaml.Node
}

// decodeDocument reads input into the struct that target points to. Its errors are of type [*Error].
func decodeDocument(input io.Reader, fileName string, target any) (*document, error) {
	text, err := textfile.ReadAll(input, MaxFileSize)
	if _, tooLarge := errors.AsType[*textfile.TooLargeError](err); tooLarge {
		err = fmt.Errorf("%w; share backend lists with YAML anchors", err)
	}
	if err != nil {
		return nil, &Error{File: fileName, Err: err}
	}
	d := &document{fileName: fileName, text: text, root: new(yaml.Node)}
	if err := d.parse(); err != nil {
		return nil, d.annotateError(err)
	}
	if err := decodeValue(d.root, reflect.ValueOf(target).Elem(), field{isRoot: true}); err != nil {
		return nil, d.annotateError(err)
	}
	return d, nil
}

// parse sets d.root to the only non-empty YAML document in d.text, and enforces the limits.
func (d *document) parse() error {
	if countSeparators(d.text) > MaxValues {
		return errTooManyValues
	}
	decoder := yaml.NewDecoder(bytes.NewReader(d.text))
	for {
		var next yaml.Node
		err := decoder.Decode(&next)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return d.translateSyntaxError(err)
		}
		if isNull(next.Content[0]) {
			continue // For example, the document after a trailing "---".
		}
		if !d.root.IsZero() {
			return nodeErrorf(&next, "a second YAML document starts here; put everything in one document")
		}
		d.root = next.Content[0]
	}
	if d.root.IsZero() {
		return errEmptyFile
	}
	_, err := countExpandedValues(d.root, map[*yaml.Node]int{})
	return err
}

// countSeparators estimates the number of values in text before the parser allocates them.
// It counts commas, opening brackets, and each "-", ":" or "?" that precedes whitespace. Each of those
// introduces at most two values.
func countSeparators(text []byte) int {
	count := 0
	var previous byte
	for _, current := range text {
		isFlowIndicator := current == ',' || current == '[' || current == '{'
		// A byte outside printable ASCII may be whitespace, or the start of a Unicode line break.
		mayBeSpace := current <= ' ' || current > '~'
		if isFlowIndicator || mayBeSpace && (previous == '-' || previous == ':' || previous == '?') {
			count++
		}
		previous = current
	}
	return count
}

// countExpandedValues returns the number of values under node after alias expansion. It rejects
// long scalars, custom tags and recursive aliases. anchorSizes memoizes the count of each anchor,
// so that every node is visited once.
func countExpandedValues(node *yaml.Node, anchorSizes map[*yaml.Node]int) (int, error) {
	if node.Kind == yaml.AliasNode {
		count, known := anchorSizes[node.Alias]
		if !known {
			return 0, nodeErrorf(node, "the alias *%s is inside its own anchor; move it out", node.Value)
		}
		return count, nil
	}
	if len(node.Value) > maxScalarLength {
		return 0, nodeErrorf(node, "a value has %d bytes: the limit is %d", len(node.Value), maxScalarLength)
	}
	if node.Style&yaml.TaggedStyle != 0 && (!strings.HasPrefix(node.Tag, "!!") || node.Tag == "!!binary") {
		return 0, nodeErrorf(node, "YAML reads %q as a tag; put the value in quotes", node.Tag)
	}
	count := 1 + len(node.Value)/bytesPerValue
	for _, child := range node.Content {
		childCount, err := countExpandedValues(child, anchorSizes)
		if err != nil {
			return 0, err
		}
		count += childCount
		if count > MaxValues {
			return 0, &lineError{line: child.Line, error: errTooManyValues}
		}
	}
	if node.Anchor != "" {
		anchorSizes[node] = count
	}
	return count, nil
}
