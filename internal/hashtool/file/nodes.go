package file

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/lbctl/lbctl/consistent"
)

// MaxNodes is the maximum number of nodes in a file. It is below the 65,536 nodes that a lookup table supports, because
// 'lbctl hash analyze' adds nodes to the list.
const MaxNodes = 65_000

const (
	maxFieldBytes  = 1024
	nodeSyntax     = "NAME [weight=N] [zone=Z]"
	byteOrderMark  = '\ufeff'
	zeroWidthSpace = '\u200b'
)

// ReadNodes parses one node per line of input, in the form `NAME [weight=N] [zone=Z]`. A field that starts with #
// begins a comment. Syntax errors include fileName and the line number.
func ReadNodes(input io.Reader, fileName string) ([]consistent.Node, error) {
	parser := nodeParser{lineNumberByName: map[string]int{}}
	err := forEachLine(input, fileName, func(lineNumber int, line []byte) error {
		if err := parser.parseLine(lineNumber, string(line)); err != nil {
			return newLineError(fileName, lineNumber, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(parser.nodes) == 0 {
		return nil, fmt.Errorf("%s lists no nodes; expected %s on each line", fileName, nodeSyntax)
	}
	if err := consistent.Validate(parser.nodes); err != nil {
		return nil, fmt.Errorf("%s: %w", fileName, err)
	}
	return parser.nodes, nil
}

// A nodeParser accumulates the nodes of one file.
type nodeParser struct {
	nodes            []consistent.Node
	lineNumberByName map[string]int
}

// parseLine appends the node that line defines, unless line is only a comment.
func (p *nodeParser) parseLine(lineNumber int, line string) error {
	fields, err := splitFields(line)
	if err != nil || len(fields) == 0 {
		return err
	}
	node, err := parseNode(fields)
	if err != nil {
		return err
	}
	if firstLineNumber, isDuplicate := p.lineNumberByName[node.Name]; isDuplicate {
		return fmt.Errorf("%w %q, first on line %d; list each node once, with weight=N for a larger share",
			consistent.ErrDuplicate, node.Name, firstLineNumber)
	}
	if len(p.nodes) == MaxNodes {
		return fmt.Errorf("the file is over the limit of %d nodes", MaxNodes)
	}
	p.nodes = append(p.nodes, node)
	p.lineNumberByName[node.Name] = lineNumber
	return nil
}

// splitFields returns the white-space-separated fields of line that precede any comment.
func splitFields(line string) ([]string, error) {
	if strings.Contains(line, "\r") {
		return nil, newCharacterError('\r')
	}
	var fields []string
	for field := range strings.FieldsSeq(line) {
		if field[0] == '#' {
			break
		}
		if err := validateField(field); err != nil {
			return nil, err
		}
		// The copy lets the garbage collector free line, which may be much longer than the field.
		fields = append(fields, strings.Clone(field))
	}
	return fields, nil
}

func validateField(field string) error {
	if !utf8.ValidString(field) {
		return errors.New("invalid UTF-8; save the file as UTF-8 text")
	}
	if len(field) > maxFieldBytes {
		return fmt.Errorf("a field is over the limit of %d bytes; expected %s", maxFieldBytes, nodeSyntax)
	}
	// Non-printing characters can make different names look identical, or form terminal escape sequences.
	for _, character := range field {
		if unicode.IsControl(character) || character == byteOrderMark || character == zeroWidthSpace {
			return newCharacterError(character)
		}
	}
	return nil
}

// parseNode parses a name followed by attributes of the form key=value. Attribute keys are case-insensitive.
func parseNode(fields []string) (consistent.Node, error) {
	node := consistent.Node{Name: fields[0], Weight: 1}
	lowercaseName := strings.ToLower(node.Name)
	if strings.Contains(lowercaseName, "weight=") || strings.Contains(lowercaseName, "zone=") {
		return node, fmt.Errorf("%q is not a name; expected %s, separated by spaces", node.Name, nodeSyntax)
	}
	var seenKeys []string
	for _, field := range fields[1:] {
		key, value, _ := strings.Cut(field, "=")
		key = strings.ToLower(key)
		switch {
		case value == "" || (key != "weight" && key != "zone"):
			return node, fmt.Errorf("unexpected %q; expected %s", field, nodeSyntax)
		case slices.Contains(seenKeys, key):
			return node, fmt.Errorf("%s is specified twice; remove one", key)
		case key == "zone":
			node.Zone = value
		default:
			weight, err := strconv.Atoi(value)
			if err != nil || weight < 0 || weight > consistent.MaxWeight {
				return node, fmt.Errorf("invalid weight %q; expected an integer from 0 to %d",
					value, consistent.MaxWeight)
			}
			node.Weight = weight
		}
		seenKeys = append(seenKeys, key)
	}
	return node, nil
}
