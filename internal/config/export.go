package config

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/lbctl/lbctl/internal/spec"
)

// WriteYAML writes a services file for services. It omits every setting that has its default value.
func WriteYAML(output io.Writer, services []spec.Service) error {
	text := []byte("services:\n")
	if len(services) == 0 {
		text = []byte("services: []\n")
	}
	// Each service is dumped separately, because the library holds a whole document in memory.
	for _, service := range services {
		item, err := yaml.Dump([]*yaml.Node{encodeService(service)},
			yaml.WithIndent(2),
			yaml.WithCompactSeqIndent(false),
			yaml.WithLineWidth(-1),
			yaml.WithQuotePreference(yaml.QuoteDouble))
		if err != nil {
			return err
		}
		for line := range bytes.Lines(item) {
			text = append(text, "  "...)
			text = append(text, line...)
		}
	}
	_, err := output.Write(text)
	return err
}

// WriteJSON writes the same document as [WriteYAML], in JSON.
func WriteJSON(output io.Writer, services []spec.Service) error {
	items := make([]jsontext.Value, len(services))
	for i, service := range services {
		items[i] = appendJSON(nil, encodeService(service))
	}
	encoder := jsontext.NewEncoder(output, jsontext.WithIndent("  "), jsontext.PreserveRawStrings(true))
	return json.MarshalEncode(encoder, map[string][]jsontext.Value{"services": items})
}

// appendJSON appends node as compact JSON. Unlike a Go map, it preserves the order of the keys.
func appendJSON(text []byte, node *yaml.Node) []byte {
	if node.Tag == "!!str" {
		return append(text, quoteJSONString(node.Value)...)
	}
	if node.Kind == yaml.ScalarNode {
		return append(text, node.Value...)
	}
	isMapping := node.Kind == yaml.MappingNode
	brackets := "[]"
	if isMapping {
		brackets = "{}"
	}
	text = append(text, brackets[0])
	for i, child := range node.Content {
		// The children of a mapping alternate between keys and values.
		if isMapping && i%2 == 1 {
			text = append(text, ':')
		} else if i > 0 {
			text = append(text, ',')
		}
		text = appendJSON(text, child)
	}
	return append(text, brackets[1])
}

// yamlUnprintablePattern matches the characters that JSON allows literally but YAML does not.
var yamlUnprintablePattern = regexp.MustCompile(`[\x7f-\x9f\x{feff}\x{fffe}\x{ffff}]`)

// quoteJSONString returns a JSON string that is also valid YAML, since the YAML parser reads both formats.
func quoteJSONString(value string) []byte {
	// With AllowInvalidUTF8, marshaling a string cannot fail.
	quoted, _ := json.Marshal(value,
		jsontext.AllowInvalidUTF8(true), jsontext.EscapeForHTML(true), jsontext.EscapeForJS(true))
	return yamlUnprintablePattern.ReplaceAllFunc(quoted, func(match []byte) []byte {
		character, _ := utf8.DecodeRune(match)
		return fmt.Appendf(nil, `\u%04x`, character)
	})
}

func encodeService(service spec.Service) *yaml.Node {
	defaults := spec.NewService(service.Address)
	// These placeholder defaults differ from every valid service, so the address and the backends are always written.
	defaults.Address = spec.Address{}
	defaults.Backends = []spec.Backend{{}}
	return encodeNonDefaultFields(service, defaults)
}

func encodeHealth(health spec.Health) *yaml.Node {
	defaults := spec.NewHealth(health.Type, health.Interval)
	defaults.Type = "" // The type is always written.
	if health.Type != spec.NoCheck {
		defaults.Interval = spec.DefaultCheckInterval
	}
	return formatInline(encodeNonDefaultFields(health, defaults))
}

// encodeNonDefaultFields returns a mapping of the fields of value that differ from those of defaults.
func encodeNonDefaultFields[T any](value, defaults T) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	valueStruct := reflect.ValueOf(value)
	defaultStruct := reflect.ValueOf(defaults)
	for _, f := range listFields(valueStruct.Type()) {
		fieldValue := valueStruct.FieldByIndex(f.index)
		if !reflect.DeepEqual(fieldValue.Interface(), defaultStruct.FieldByIndex(f.index).Interface()) {
			mapping.Content = append(mapping.Content, newScalarNode("!!str", f.key), encodeValue(fieldValue))
		}
	}
	return mapping
}

// formatInline returns mapping in flow style, or only its value if it has a single key.
func formatInline(mapping *yaml.Node) *yaml.Node {
	if len(mapping.Content) == 2 {
		return mapping.Content[1]
	}
	mapping.Style = yaml.FlowStyle
	return mapping
}

// zeroUnitTrimmer shortens durations, for example "1h0m0s" to "1h".
var zeroUnitTrimmer = strings.NewReplacer("h0m0s", "h", "m0s", "m")

func encodeValue(value reflect.Value) *yaml.Node {
	switch typed := value.Interface().(type) {
	case spec.Backend:
		return formatInline(encodeNonDefaultFields(typed, spec.Backend{Weight: spec.DefaultWeight}))
	case spec.Health:
		return encodeHealth(typed)
	case spec.Prefixes:
		return encodeValue(reflect.ValueOf(slices.Collect(typed.All())))
	case spec.Duration:
		return newScalarNode("!!str", zeroUnitTrimmer.Replace(typed.String()))
	case fmt.Stringer:
		return newScalarNode("!!str", typed.String())
	}
	switch value.Kind() {
	case reflect.Slice:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range value.Seq2() {
			list.Content = append(list.Content, encodeValue(item))
		}
		return list
	case reflect.String:
		return newScalarNode("!!str", value.String())
	case reflect.Bool:
		return newScalarNode("!!bool", fmt.Sprint(value))
	}
	return newScalarNode("!!int", fmt.Sprint(value))
}

func newScalarNode(tag, value string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: value}
	// Double quotes escape line breaks, which keeps the value on one line.
	if strings.ContainsFunc(value, func(c rune) bool { return c < ' ' || c > '~' }) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}
