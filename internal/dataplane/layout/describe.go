package layout

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"github.com/lbctl/lbctl/bpf"
)

// A layout describes the records, or C types, in the XDP program's pinned maps. It is derived from the program's BTF
// type information.

// These are the keys in [Layout.Records] of the C types that no map declares as its value type. Each map in
// [FixedMaps] also has a record, under the map's name.
const (
	StateRecord      = "state"
	PageRecord       = "page"
	CountersRecord   = "counters"
	FlowBucketRecord = "flow_bucket"
	NATBucketRecord  = "nat_bucket"
	FragmentRecord   = "fragment_entry"
)

// FixedMaps names the pinned maps whose size is set at compile time. The state, the pages and the flow and NAT
// tables are pinned too. All other maps are recreated each time the program is loaded.
var FixedMaps = []string{
	bpf.BalancerMapFragments,
	bpf.BalancerMapDrops,
	bpf.BalancerMapHandled,
	bpf.BalancerMapRecords,
	bpf.BalancerMapClientBudgets,
	bpf.BalancerMapServiceBudgets,
}

// exportedRecords are the pinned records that the C source makes visible with EXPORT_TYPE.
var exportedRecords = []string{PageRecord, CountersRecord, FlowBucketRecord, NATBucketRecord, FragmentRecord}

// FromSpec returns the layout of the pinned maps of spec, which is the result of [bpf.LoadBalancer].
func FromSpec(spec *ebpf.CollectionSpec) (Layout, error) {
	layout := Layout{Version: bpf.LayoutVersion, Records: map[string]Record{}, Enums: map[string]Enum{}}
	types := map[string]btf.Type{StateRecord: spec.Variables[bpf.BalancerVarSharedState].Type.Type}
	for _, name := range FixedMaps {
		types[name] = &btf.Array{Type: spec.Maps[name].Value, Nelems: spec.Maps[name].MaxEntries}
	}
	// EXPORT_TYPE declares a global pointer to each type. No other global variable is a pointer.
	for _, variable := range spec.Variables {
		pointer, ok := btf.As[*btf.Pointer](variable.Type.Type)
		if !ok {
			continue
		}
		typ := btf.UnderlyingType(pointer.Target)
		name := typ.TypeName()
		if enum, ok := typ.(*btf.Enum); ok && !slices.Contains(unpinnedEnums, name) {
			layout.Enums[name] = describeEnum(enum)
		} else if slices.Contains(exportedRecords, name) {
			types[name] = typ
		}
	}
	for name, typ := range types {
		record, err := describeType(typ)
		if err != nil {
			return Layout{}, fmt.Errorf("describe record %s: %w", name, err)
		}
		layout.Records[name] = record
	}
	return layout, nil
}

// describeEnum returns the constants of typ on which pinned records depend.
func describeEnum(typ *btf.Enum) Enum {
	enum := Enum{}
	for _, constant := range typ.Values {
		if !slices.Contains(unpinnedConstants, constant.Name) {
			enum[constant.Name] = constant.Value
		}
	}
	return enum
}

func describeType(typ btf.Type) (Record, error) {
	size, err := btf.Sizeof(typ)
	if err != nil {
		return Record{}, err
	}
	opaque := Record{Kind: KindOpaque, Size: size}
	// A big-endian integer (__be16, __be32) cannot be widened by appending zero bytes.
	if strings.HasPrefix(typ.TypeName(), "__be") {
		return opaque, nil
	}
	switch typ := typ.(type) {
	case *btf.Typedef:
		return describeType(typ.Type)
	case *btf.Int:
		if typ.Encoding == btf.Signed {
			return opaque, nil
		}
		return Record{Kind: KindNumber, Size: size}, nil
	case *btf.Enum:
		return opaque, nil
	case *btf.Array:
		element, err := describeType(typ.Type)
		return Record{Kind: KindArray, Size: size, Element: &element}, err
	case *btf.Struct:
		return describeMembers(KindStruct, size, typ.Members)
	case *btf.Union:
		return describeMembers(KindOpaque, size, typ.Members)
	default:
		return Record{}, fmt.Errorf("type %v cannot be stored in a pinned map", typ)
	}
}

// describeMembers returns the record of a struct or union. A bit field or an anonymous member makes it opaque.
func describeMembers(kind Kind, size int, members []btf.Member) (Record, error) {
	record := Record{Kind: kind, Size: size}
	for _, member := range members {
		memberRecord, err := describeType(member.Type)
		if err != nil {
			return Record{}, err
		}
		field := Field{Name: member.Name, Offset: int(member.Offset.Bytes()), Record: memberRecord}
		if member.BitfieldSize != 0 {
			field.Offset = int(member.Offset)
			field.Bits = int(member.BitfieldSize)
		}
		if field.Bits != 0 || field.Name == "" {
			record.Kind = KindOpaque
		}
		record.Fields = append(record.Fields, field)
	}
	return record, nil
}
