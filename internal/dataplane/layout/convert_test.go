package layout

import (
	"bytes"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"
)

var (
	u8   = &btf.Int{Size: 1}
	u16  = &btf.Typedef{Name: "__u16", Type: &btf.Int{Size: 2}}
	u32  = &btf.Int{Size: 4}
	s16  = &btf.Int{Size: 2, Encoding: btf.Signed}
	s32  = &btf.Int{Size: 4, Encoding: btf.Signed}
	be16 = &btf.Typedef{Name: "__be16", Type: u16}
	be32 = &btf.Typedef{Name: "__be32", Type: u32}

	// pair is struct { __u8 a; __u16 b; } without padding.
	pair = newPackedStruct(member{"a", u8}, member{"b", u16})
)

type member struct {
	name string
	typ  btf.Type
}

func newPackedStruct(members ...member) *btf.Struct {
	result := &btf.Struct{}
	for _, m := range members {
		size, _ := btf.Sizeof(m.typ) // Every type in this file has a size.
		offset := btf.Bits(8 * result.Size)
		result.Members = append(result.Members, btf.Member{Name: m.name, Type: m.typ, Offset: offset})
		result.Size += uint32(size)
	}
	return result
}

func newArray(length uint32, element btf.Type) *btf.Array {
	return &btf.Array{Type: element, Nelems: length}
}

func newBitField(width btf.Bits) *btf.Struct {
	return &btf.Struct{Size: 4, Members: []btf.Member{{Name: "a", Type: u32, BitfieldSize: width}}}
}

func mustDescribeType(t *testing.T, typ btf.Type) Record {
	t.Helper()
	record, err := describeType(typ)
	if err != nil {
		t.Fatal(err)
	}
	return record
}

func TestConverterPreservesFieldValues(t *testing.T) {
	source := []byte{1, 2, 3, 4, 5, 6, 7, 8}
	for name, test := range map[string]struct {
		from, to btf.Type
		expected []byte
	}{
		"unchanged":   {pair, pair, []byte{1, 2, 3}},
		"reordered":   {pair, newPackedStruct(member{"b", u16}, member{"a", u8}), []byte{2, 3, 1}},
		"field added": {pair, newPackedStruct(member{"a", u8}, member{"c", u8}, member{"b", u16}), []byte{1, 0, 2, 3}},
		"widened":     {pair, newPackedStruct(member{"a", u16}, member{"b", u32}), []byte{1, 0, 2, 3, 0, 0}},

		"longer array":           {newArray(2, u8), newArray(3, u8), []byte{1, 2, 0}},
		"longer and wider array": {newArray(2, u8), newArray(3, u16), []byte{1, 0, 2, 0, 0, 0}},
		"array of structs": {
			newArray(2, pair), newArray(2, newPackedStruct(member{"b", u16}, member{"a", u16})),
			[]byte{2, 3, 1, 0, 5, 6, 4, 0},
		},
	} {
		t.Run(name, func(t *testing.T) {
			to := mustDescribeType(t, test.to)
			convert, err := NewConverter("record", mustDescribeType(t, test.from), to)
			if err != nil {
				t.Fatal(err)
			}
			actual := make([]byte, to.Size)
			convert(actual, source)
			if !bytes.Equal(actual, test.expected) {
				t.Errorf("converted record = %v, expected %v", actual, test.expected)
			}
		})
	}
}

func TestNewConverterRejectsLossyChanges(t *testing.T) {
	for name, test := range map[string]struct {
		from, to      btf.Type
		expectedError string
	}{
		"renamed": {pair, newPackedStruct(member{"a", u8}, member{"c", u16}), "record.b was removed"},
		"narrowed": {
			newArray(1, pair), newArray(1, newPackedStruct(member{"a", u8}, member{"b", u8})), "record.b was narrowed",
		},
		"shorter array":      {newArray(2, u8), newArray(1, u32), "record was shortened"},
		"signed widened":     {s16, s32, "changed its type"},
		"big-endian widened": {be16, be32, "changed its type"},
		"byte order":         {u16, be16, "changed its type"},
		"bit field widened":  {newBitField(3), newBitField(4), "changed its type"},
		"number to array":    {u16, newArray(2, u8), "changed its type"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := NewConverter("record", mustDescribeType(t, test.from), mustDescribeType(t, test.to))
			if err == nil || !strings.Contains(err.Error(), test.expectedError) {
				t.Errorf("error = %v, expected one that contains %q", err, test.expectedError)
			}
		})
	}
}
