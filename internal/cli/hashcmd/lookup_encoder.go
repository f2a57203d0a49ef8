package hashcmd

import (
	"encoding/json"

	"github.com/lbctl/lbctl/consistent"
)

// A resultEncoder encodes lookup results one at a time, so that memory use does not grow with the number of keys.
type resultEncoder interface {
	// appendResult appends the result for key to buffer. owners holds node indexes, the primary first.
	appendResult(buffer, key []byte, owners []int) []byte
	// trailer returns the text that follows the last result.
	trailer() string
}

// A tsvEncoder encodes each result as a line of tab-separated values.
type tsvEncoder struct {
	nodes []consistent.Node
}

func (e *tsvEncoder) appendResult(buffer, key []byte, owners []int) []byte {
	buffer = append(buffer, key...)
	for _, owner := range owners {
		buffer = append(buffer, '\t')
		buffer = append(buffer, e.nodes[owner].Name...)
	}
	return append(buffer, '\n')
}

func (*tsvEncoder) trailer() string { return "" }

// A jsonEncoder encodes the results as one JSON array, with one element per line.
type jsonEncoder struct {
	// quotedNames holds the name of each node as a JSON string.
	quotedNames [][]byte
	isArrayOpen bool
}

func newJSONEncoder(nodes []consistent.Node) *jsonEncoder {
	encoder := &jsonEncoder{}
	for _, node := range nodes {
		encoder.quotedNames = append(encoder.quotedNames, quoteJSONString(node.Name))
	}
	return encoder
}

func (e *jsonEncoder) appendResult(buffer, key []byte, owners []int) []byte {
	if e.isArrayOpen {
		buffer = append(buffer, ',')
	} else {
		buffer = append(buffer, '[')
		e.isArrayOpen = true
	}
	buffer = append(buffer, "\n  {\"key\": "...)
	buffer = append(buffer, quoteJSONString(string(key))...)
	buffer = append(buffer, `, "node": `...)
	buffer = append(buffer, e.quotedNames[owners[0]]...)
	buffer = append(buffer, `, "replicas": [`...)
	for index, owner := range owners {
		if index > 0 {
			buffer = append(buffer, ", "...)
		}
		buffer = append(buffer, e.quotedNames[owner]...)
	}
	return append(buffer, "]}"...)
}

func (e *jsonEncoder) trailer() string {
	if !e.isArrayOpen {
		return "[]\n"
	}
	return "\n]\n"
}

func quoteJSONString(text string) []byte {
	quoted, _ := json.Marshal(text) // Marshaling a string cannot fail.
	return quoted
}
