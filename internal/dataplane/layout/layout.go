// Package layout describes the records in the balancer's pinned BPF maps, and converts them from the layout of one
// lbctl release to that of another. Fields are matched by name.
//
// The JSON form of a [Layout] is pinned beside the maps, and later releases read it. The JSON form may therefore
// gain members, but must not lose or rename any.
package layout

import (
	"encoding/json/v2"
	"fmt"
	"reflect"
)

// A Layout describes the pinned maps of one build of lbctl.
type Layout struct {
	Version uint32            `json:"version"`
	Records map[string]Record `json:"records"`
	Enums   map[string]Enum   `json:"enums"`
}

// An Enum maps the name of each constant of a C enum to its value.
type Enum map[string]uint64

// A Kind classifies a record by the changes that [NewConverter] supports.
type Kind string

// The kinds of record.
const (
	KindNumber Kind = "number" // An unsigned little-endian integer, which may become wider.
	KindArray  Kind = "array"  // An array, which may become longer.
	KindStruct Kind = "struct" // A struct, whose fields may be added or reordered.
	KindOpaque Kind = "opaque" // Any other type, which must not change.
)

// A Record describes a C type. Size is in bytes.
type Record struct {
	Kind    Kind    `json:"kind"`
	Size    int     `json:"size"`
	Element *Record `json:"element,omitzero"`
	Fields  []Field `json:"fields,omitempty"`
}

// Equal reports whether r and other have the same fields, types and offsets.
func (r Record) Equal(other Record) bool { return reflect.DeepEqual(r, other) }

// A Field describes a member of a struct or union.
type Field struct {
	Name string `json:"name"`
	// Offset is in bytes, except for a bit field, where it is in bits.
	Offset int `json:"offset"`
	// Bits is the width of a bit field, or 0 for any other field.
	Bits int `json:"bits,omitzero"`
	Record
}

// Marshal returns the JSON form of layout.
func Marshal(layout Layout) ([]byte, error) {
	return json.Marshal(layout, json.Deterministic(true))
}

// Parse decodes the JSON form of a layout. It replaces the field, enum and constant names of an earlier release
// with the current names, so that the result can be compared with [FromSpec]'s. Version is left unchanged.
func Parse(text []byte) (Layout, error) {
	var layout Layout
	if err := json.Unmarshal(text, &layout); err != nil {
		return Layout{}, fmt.Errorf("parse map layout: %w", err)
	}
	for _, table := range renameTables {
		if layout.Version < table.version {
			table.apply(&layout)
		}
	}
	return layout, nil
}
