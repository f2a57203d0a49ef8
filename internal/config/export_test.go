package config_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/spec"
)

func TestExportMatchesGoldenFiles(t *testing.T) {
	for _, golden := range []struct{ yaml, json string }{
		{mustReadFile(t, allSettingsYAMLPath), mustReadFile(t, allSettingsJSONPath)},
		{"services: []\n", "{\n  \"services\": []\n}\n"},
	} {
		services := mustParseServices(t, golden.yaml)
		if actual := mustExport(t, config.WriteYAML, services); actual != golden.yaml {
			t.Errorf("got YAML\n%sexpected\n%s", actual, golden.yaml)
		}
		if actual := mustExport(t, config.WriteJSON, services); actual != golden.json {
			t.Errorf("got JSON\n%sexpected\n%s", actual, golden.json)
		}
		expectServices(t, golden.json, services)
	}
}

// listJSONKeys returns the JSON names of the fields of the given struct values.
func listJSONKeys(structs ...any) []string {
	var keys []string
	for _, value := range structs {
		for _, field := range reflect.VisibleFields(reflect.TypeOf(value)) {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// A new setting fails this test until the golden file uses it and the manual, docs/config.md, describes it.
func TestEveryKeyIsExportedAndDocumented(t *testing.T) {
	manual := mustReadFile(t, manualPath)
	golden := mustReadFile(t, allSettingsYAMLPath)
	keys := listJSONKeys(spec.Service{}, spec.Backend{}, spec.Health{}, spec.Declared{}, spec.DeclaredBackend{})
	for _, key := range keys {
		if !strings.Contains(golden, " "+key+":") && !strings.Contains(golden, "{"+key+":") {
			t.Errorf("%s does not use the key %s", allSettingsYAMLPath, key)
		}
		if !strings.Contains(manual, "`"+key+"`") {
			t.Errorf("%s does not describe the key %s", manualPath, key)
		}
	}
}
