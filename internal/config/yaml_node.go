package config

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// resolveAlias returns the anchored node if node is an alias, and otherwise node itself.
func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

// isMergeKey reports whether key is the YAML merge key, "<<".
func isMergeKey(key *yaml.Node) bool { return key.Tag == "!!merge" }

// listMergedMappings returns the mappings in the value of a merge key, highest precedence first.
func listMergedMappings(value *yaml.Node) []*yaml.Node {
	if list := resolveAlias(value); list.Kind == yaml.SequenceNode {
		return list.Content
	}
	return []*yaml.Node{value}
}

// normalizeKey returns the text of key in lower case, with dashes replaced by underscores.
// Users may therefore spell a key like the command-line flag of the same name.
func normalizeKey(key *yaml.Node) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(resolveAlias(key).Value)), "-", "_")
}

// findKey returns the key with the given name, and its value, from mapping or from the mappings
// that it merges. Both results are nil if there is no such key.
func findKey(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	mapping = resolveAlias(mapping)
	if mapping.Kind != yaml.MappingNode {
		return nil, nil
	}
	var mergedMappings []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := pair[0]
		value := pair[1]
		if isMergeKey(key) {
			mergedMappings = append(mergedMappings, listMergedMappings(value)...)
		} else if normalizeKey(key) == name {
			return key, value
		}
	}
	for _, merged := range mergedMappings {
		if key, value := findKey(merged, name); key != nil {
			return key, value
		}
	}
	return nil, nil
}

// describeNode returns a short description of node for an error message.
func describeNode(node *yaml.Node) string {
	switch node.Kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "a mapping"
	}
	return fmt.Sprintf("%.60q", node.Value)
}
