package config

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/lbctl/lbctl/internal/spec"
)

// decodeValue sets target from node. target is the value of the struct field that f describes, or one element of
// that value if it is a list.
//
// The YAML library's decoder is not used, because it decodes a missing value as zero and its
// errors lose the line numbers.
func decodeValue(node *yaml.Node, target reflect.Value, f field) error {
	node = resolveAlias(node)
	switch {
	case isNull(node) && target.Kind() == reflect.Slice:
		return errors.New("the list is missing; if the file is not truncated, write [] for an empty list")
	case isNull(node):
		return errors.New("the value is missing; specify a value, or remove the line")
	case target.Kind() == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return decodeValue(node, target.Elem(), f)
	case target.Kind() == reflect.Slice:
		return decodeList(node, target, f)
	}
	switch pointer := target.Addr().Interface().(type) {
	case *spec.Health:
		return decodeHealth(node, pointer)
	case *spec.Prefixes:
		return decodePrefixes(node, pointer)
	case *spec.Statuses:
		return decodeStatuses(node, pointer)
	case encoding.TextUnmarshaler:
		// The value is a scalar in the file, even if its Go type is a struct.
	default:
		if target.Kind() == reflect.Struct {
			return decodeStruct(node, target, f.isRoot)
		}
	}
	if node.Kind != yaml.ScalarNode {
		return fmt.Errorf("found %s, expected a single value", describeNode(node))
	}
	return decodeScalar(node.Value, target, f)
}

func decodeList(node *yaml.Node, target reflect.Value, f field) error {
	if node.Kind != yaml.SequenceNode {
		return fmt.Errorf("found %s, expected a list; use the form [a, b], or put '- ' before each item",
			describeNode(node))
	}
	target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		if err := decodeValue(item, target.Index(i), f); err != nil {
			return &itemError{index: i, error: err}
		}
	}
	return nil
}

// decodeHealth decodes node twice, because the defaults depend on the check's type and interval.
func decodeHealth(node *yaml.Node, health *spec.Health) error {
	target := reflect.ValueOf(health).Elem()
	health.Interval = spec.DefaultCheckInterval
	if err := decodeStruct(node, target, false); err != nil {
		return err
	}
	*health = spec.NewHealth(health.Type, health.Interval)
	return decodeStruct(node, target, false)
}

// decodeStatuses accepts a list of status codes and ranges, or one comma-separated scalar.
func decodeStatuses(node *yaml.Node, statuses *spec.Statuses) error {
	items := make([]string, 1)
	target := reflect.ValueOf(&items).Elem()
	if node.Kind != yaml.SequenceNode {
		target = target.Index(0)
	}
	if err := decodeValue(node, target, field{}); err != nil {
		return err
	}
	*statuses = spec.Statuses(strings.ReplaceAll(strings.Join(items, ","), " ", ""))
	return nil
}
