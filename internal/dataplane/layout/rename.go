package layout

import "cmp"

// A renameTable lists the names that changed in one version of the layout, which is the format of the pinned BPF maps.
// Each key is an old name, and its value is the new name. The names of top-level records and of pinned maps cannot be
// changed this way.
type renameTable struct {
	// version is the first layout version that has the new names.
	version uint32
	// fields is keyed by a field's path of old names, such as "page.backends.mtu". Arrays add nothing to a path.
	fields    map[string]string
	enums     map[string]string
	constants map[string]string
}

// renameTables is in ascending order of version.
var renameTables = []renameTable{version3Renames}

// apply replaces the old names in layout.
func (t renameTable) apply(layout *Layout) {
	for name, record := range layout.Records {
		t.renameFields(name, record)
	}
	enums := map[string]Enum{}
	for enumName, enum := range layout.Enums {
		renamed := Enum{}
		for name, value := range enum {
			renamed[cmp.Or(t.constants[name], name)] = value
		}
		enums[cmp.Or(t.enums[enumName], enumName)] = renamed
	}
	layout.Enums = enums
}

// renameFields renames the fields of record in place, recursively. path is the path of record.
func (t renameTable) renameFields(path string, record Record) {
	if record.Element != nil {
		t.renameFields(path, *record.Element)
	}
	for i, field := range record.Fields {
		fieldPath := path + "." + field.Name
		t.renameFields(fieldPath, field.Record)
		record.Fields[i].Name = cmp.Or(t.fields[fieldPath], field.Name)
	}
}
