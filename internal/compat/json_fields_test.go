package compat

import (
	"cmp"
	"encoding"
	"maps"
	"reflect"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
)

// The golden file lists the released JSON fields of the API, which must not be renamed or removed. Their enumerated
// values are constants of package api, which TestGoAPI checks.
func TestAPIJSONFields(t *testing.T) {
	var lines []string
	for _, body := range []any{
		api.Apply{}, api.ApplyResult{}, api.Backend{}, api.CaptureQuery{}, api.CaptureRecord{}, api.Change{},
		api.Diagnosis{}, api.DoctorQuery{}, api.Event{}, api.ExplainQuery{}, api.Explanation{}, api.Failure{},
		api.Flow{}, api.FlowQuery{}, api.Node{}, api.NodeChange{}, api.NodeResult{}, api.Result{}, api.Service{},
		api.ServiceSpec{}, api.Snapshot{}, api.Status{},
	} {
		bodyType := reflect.TypeOf(body)
		name := bodyType.Name()
		if bodyType == reflect.TypeFor[api.ServiceSpec]() {
			name = "ServiceSpec" // Reflection returns the name of the aliased internal type.
		}
		lines = append(lines, describeJSONType(name, bodyType)...)
	}
	expectGoldenLines(t, "api_json.txt", lines)
}

// describeJSONType returns a line for each value in the JSON encoding of goType, with the value's path and its JSON
// type. A field that the encoder may omit has a question mark after its name.
func describeJSONType(path string, goType reflect.Type) []string {
	for goType.Kind() == reflect.Pointer {
		goType = goType.Elem()
	}
	isText := reflect.PointerTo(goType).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
	switch {
	case isText, goType == reflect.TypeFor[[]byte]():
		return []string{path + " string"}
	case goType == reflect.TypeFor[api.Prefixes]():
		return []string{path + "[] string"}
	}
	switch goType.Kind() {
	case reflect.Struct:
		return describeJSONStruct(path, goType)
	case reflect.Slice, reflect.Array:
		return describeJSONType(path+"[]", goType.Elem())
	case reflect.Map:
		return describeJSONType(path+".*", goType.Elem())
	case reflect.String, reflect.Bool, reflect.Interface:
		return []string{path + " " + goType.Kind().String()}
	default:
		return []string{path + " number"}
	}
}

// collectJSONFields returns the fields of structType by JSON name. A direct field shadows a promoted field of the
// same name.
func collectJSONFields(structType reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	promotedFields := map[string]reflect.StructField{}
	for field := range structType.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" {
			maps.Copy(promotedFields, collectJSONFields(field.Type))
		} else if field.IsExported() && name != "-" {
			fields[cmp.Or(name, field.Name)] = field
		}
	}
	maps.Copy(promotedFields, fields)
	return promotedFields
}

func describeJSONStruct(path string, structType reflect.Type) []string {
	var lines []string
	for name, field := range collectJSONFields(structType) {
		if strings.Contains(field.Tag.Get("json"), ",omit") {
			name += "?"
		}
		lines = append(lines, describeJSONType(path+"."+name, field.Type)...)
	}
	return lines
}

// visitJSONScalars calls visit for each string, number and boolean in a decoded JSON value. The paths have the
// format of describeJSONType.
func visitJSONScalars(path string, value any, visit func(path string, scalar any)) {
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			visitJSONScalars(path+"."+name, member, visit)
		}
	case []any:
		for _, element := range value {
			visitJSONScalars(path+"[]", element, visit)
		}
	case nil:
	default:
		visit(path, value)
	}
}
