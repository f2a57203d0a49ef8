package layout

import (
	"fmt"
	"slices"
)

// A Converter copies a record, which is a C value from a BPF map, from source, in the old format, to target, in the new
// format. It does not write the fields that source lacks, so the caller must zero target first.
type Converter func(target, source []byte)

// NewConverter returns a converter between two versions of a record. Fields may have been added, reordered or
// widened, and arrays lengthened; any other change is an error. name identifies the record in errors.
func NewConverter(name string, from, to Record) (Converter, error) {
	isWidened := from.Kind == KindNumber && to.Kind == KindNumber && from.Size < to.Size
	switch {
	case from.Equal(to), isWidened:
		return newCopier(from.Size), nil
	case from.Kind != to.Kind || to.Kind == KindOpaque:
		return nil, fmt.Errorf("%s changed its type", name)
	case to.Kind == KindArray:
		return newArrayConverter(name, from, to)
	case to.Kind == KindStruct:
		return newStructConverter(name, from, to)
	default:
		return nil, fmt.Errorf("%s was narrowed from %d to %d bytes", name, from.Size, to.Size)
	}
}

func newCopier(size int) Converter {
	return func(target, source []byte) { copy(target, source[:size]) }
}

func newArrayConverter(name string, from, to Record) (Converter, error) {
	oldLength := from.Size / from.Element.Size
	newLength := to.Size / to.Element.Size
	if newLength < oldLength {
		return nil, fmt.Errorf("%s was shortened from %d to %d elements", name, oldLength, newLength)
	}
	if from.Element.Equal(*to.Element) {
		return newCopier(from.Size), nil
	}
	convertElement, err := NewConverter(name, *from.Element, *to.Element)
	if err != nil {
		return nil, err
	}
	return func(target, source []byte) {
		for i := range oldLength {
			convertElement(target[i*to.Element.Size:], source[i*from.Element.Size:])
		}
	}, nil
}

func newStructConverter(name string, from, to Record) (Converter, error) {
	type fieldConverter struct {
		targetOffset, sourceOffset int
		convert                    Converter
	}
	var fields []fieldConverter
	for _, oldField := range from.Fields {
		path := name + "." + oldField.Name
		// A missing field may have been renamed without an entry in renameTables. Skipping it would lose its value.
		index := slices.IndexFunc(to.Fields, func(field Field) bool { return field.Name == oldField.Name })
		if index < 0 {
			return nil, fmt.Errorf("%s was removed", path)
		}
		newField := to.Fields[index]
		convert, err := NewConverter(path, oldField.Record, newField.Record)
		if err != nil {
			return nil, err
		}
		fields = append(fields, fieldConverter{newField.Offset, oldField.Offset, convert})
	}
	return func(target, source []byte) {
		for _, field := range fields {
			field.convert(target[field.targetOffset:], source[field.sourceOffset:])
		}
	}, nil
}
