package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v4"

	"github.com/lbctl/lbctl/internal/spec"
)

// The decoder ignores top-level keys that start with extensionPrefix. Users define YAML anchors under such keys.
const extensionPrefix = "x-"

// decodeStruct sets the fields of target from node. If target has the methods SetDefaults and
// Validate, it calls the first before decoding and the second afterward.
func decodeStruct(node *yaml.Node, target reflect.Value, isRoot bool) error {
	if defaulter, ok := reflect.TypeAssert[interface{ SetDefaults() }](target.Addr()); ok {
		defaulter.SetDefaults()
	}
	fields := listFields(target.Type())
	// A scalar is the short form of a mapping: it sets the one field that has the tag option "short".
	if shortField, ok := findShortField(fields); ok && node.Kind == yaml.ScalarNode {
		return decodeValue(node, target.FieldByIndex(shortField.index), shortField)
	}
	decoder := structDecoder{target: target, fields: fields, isRoot: isRoot}
	if err := decoder.decodeMapping(node); err != nil {
		return err
	}
	for i, f := range fields {
		if f.isRequired && !decoder.decodedFields.has(i) {
			return fmt.Errorf("the required key %q is missing; add it", f.key)
		}
	}
	if validator, ok := reflect.TypeAssert[interface{ Validate() error }](target.Addr()); ok {
		return validator.Validate()
	}
	return nil
}

// A fieldSet is a bitmap of indexes into the fields of one struct, which has at most 64.
type fieldSet uint64

func (s fieldSet) has(index int) bool { return s&(1<<index) != 0 }
func (s *fieldSet) add(index int)     { *s |= 1 << index }

// A structDecoder fills one struct from a YAML mapping and from the mappings that it merges.
type structDecoder struct {
	target        reflect.Value
	fields        []field
	decodedFields fieldSet
	isRoot        bool
}

// decodeMapping decodes the keys of mapping, and then those of the mappings that it merges.
// The first value of a field wins, which gives the precedence that YAML defines for merge keys.
func (d *structDecoder) decodeMapping(mapping *yaml.Node) error {
	if mapping.Kind != yaml.MappingNode {
		return nodeErrorf(mapping, "found %s, expected a mapping with keys such as '%s: ...'",
			describeNode(mapping), d.fields[0].key)
	}
	var fieldsInMapping fieldSet
	var mergedMappings []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := pair[0]
		value := pair[1]
		if isMergeKey(key) {
			mergedMappings = append(mergedMappings, listMergedMappings(value)...)
			continue
		}
		if d.isRoot && isIgnoredRootKey(key) {
			continue
		}
		name := normalizeKey(key)
		index := slices.IndexFunc(d.fields, func(f field) bool { return f.key == name })
		if index < 0 {
			return nodeErrorf(key, "unknown key %s; %s", describeNode(resolveAlias(key)), d.suggestKeyFix(key, value))
		}
		if fieldsInMapping.has(index) {
			first, _ := findKey(mapping, name)
			return nodeErrorf(key, "the key %q is also on line %d; specify it once, or start a new item with '- '",
				name, first.Line)
		}
		fieldsInMapping.add(index)
		if err := d.decodeFieldOnce(index, value); err != nil {
			return err
		}
	}
	for _, merged := range mergedMappings {
		if err := d.decodeMapping(resolveAlias(merged)); err != nil {
			return err
		}
	}
	return nil
}

// decodeFieldOnce sets the field at index from value, unless the field is already set.
func (d *structDecoder) decodeFieldOnce(index int, value *yaml.Node) error {
	if d.decodedFields.has(index) {
		return nil
	}
	d.decodedFields.add(index)
	f := d.fields[index]
	if err := decodeValue(value, d.target.FieldByIndex(f.index), f); err != nil {
		return &spec.FieldError{Key: f.key, Err: err}
	}
	return nil
}

func isIgnoredRootKey(key *yaml.Node) bool {
	return normalizeKey(key) == "$schema" || strings.HasPrefix(strings.ToLower(key.Value), extensionPrefix)
}

// suggestKeyFix returns the most likely remedy for an unknown key.
func (d *structDecoder) suggestKeyFix(key, value *yaml.Node) string {
	name := normalizeKey(key)
	validKeys := make([]string, len(d.fields))
	for i, f := range d.fields {
		validKeys[i] = f.key
	}
	getEditDistance := func(validKey string) int { return levenshtein.ComputeDistance(name, validKey) }
	closest := slices.MinFunc(validKeys, func(a, b string) int { return getEditDistance(a) - getEditDistance(b) })
	beforeColon, _, _ := strings.Cut(name, ":")
	switch {
	case slices.Contains(validKeys, beforeColon):
		return "put a space after the colon"
	case getEditDistance(closest) <= min(2, len(closest)/2):
		return fmt.Sprintf("did you mean %q?", closest)
	case value.Anchor != "" && d.isRoot:
		return fmt.Sprintf("a key that only holds an anchor must start with %q", extensionPrefix)
	case key.Tag == "!!int" && isNull(value):
		// In {status: 200,204}, YAML reads 204 as a key.
		return "inside braces a comma ends a value, so put a value that contains commas in quotes"
	}
	return "the valid keys here are " + strings.Join(validKeys, ", ")
}
