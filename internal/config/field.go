package config

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/lbctl/lbctl/internal/spec"
)

// A field describes a struct field as a key in a configuration file. The decoder, the exporter and
// the JSON Schema all derive from these descriptions, so a new setting needs only a struct field. The json
// tag gives the key, and the config tag lists the options "required", "short" and "verbatim".
type field struct {
	key string
	// index is the argument for [reflect.Value.FieldByIndex].
	index  []int
	goType reflect.Type

	isRequired bool
	// isShortForm allows the value of this field to be written in place of the whole mapping.
	isShortForm bool
	// isVerbatim keeps the spaces around a text value.
	isVerbatim bool
	// isRoot marks the pseudo-field whose value is the whole document.
	isRoot bool
}

// enumValues holds the valid values of each enumerated key.
var enumValues = map[string][]string{
	"mode":      convertToStrings(spec.Modes),
	"hash":      convertToStrings(spec.Hashes),
	"affinity":  convertToStrings(spec.Affinities),
	"tracking":  convertToStrings(spec.Trackings),
	"on_down":   convertToStrings(spec.OnDowns),
	"type":      convertToStrings(spec.CheckTypes),
	"record":    spec.RecordTypes,
	"unhealthy": convertToStrings([]UnhealthyAction{Demote, Withdraw}),
}

func convertToStrings[T ~string](values []T) []string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = string(value)
	}
	return texts
}

// fieldCache maps a [reflect.Type] to the result of listFields.
var fieldCache sync.Map

// listFields returns the fields of structType that have a JSON name, including promoted fields.
func listFields(structType reflect.Type) []field {
	if cached, ok := fieldCache.Load(structType); ok {
		return cached.([]field)
	}
	var fields []field
	for _, structField := range reflect.VisibleFields(structType) {
		key, _, _ := strings.Cut(structField.Tag.Get("json"), ",")
		if key == "" || key == "-" {
			continue
		}
		options := strings.Split(structField.Tag.Get("config"), ",")
		fields = append(fields, field{
			key:         key,
			index:       structField.Index,
			goType:      structField.Type,
			isRequired:  slices.Contains(options, "required"),
			isShortForm: slices.Contains(options, "short"),
			isVerbatim:  slices.Contains(options, "verbatim"),
		})
	}
	fieldCache.Store(structType, fields)
	return fields
}

func findShortField(fields []field) (field, bool) {
	i := slices.IndexFunc(fields, func(f field) bool { return f.isShortForm })
	if i < 0 {
		return field{}, false
	}
	return fields[i], true
}
