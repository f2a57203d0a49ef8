package config_test

import (
	"bytes"
	"encoding/json/v2"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/testutil"
)

// mustConvertToJSONValue returns value as the generic maps and slices that the validator takes.
func mustConvertToJSONValue(t *testing.T, value any) any {
	t.Helper()
	data, err := json.Marshal(value)
	testutil.Must(t, err)
	converted, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	testutil.Must(t, err)
	return converted
}

// expectDescriptions checks that every property in schema and in its subschemas has a description.
func expectDescriptions(t *testing.T, schema any) {
	switch schema := schema.(type) {
	case []any:
		for _, subschema := range schema {
			expectDescriptions(t, subschema)
		}
	case map[string]any:
		properties, _ := schema["properties"].(map[string]any)
		for key, property := range properties {
			if property.(map[string]any)["description"] == nil {
				t.Errorf("the schema has no description of the key %s", key)
			}
		}
		for _, subschema := range schema {
			expectDescriptions(t, subschema)
		}
	}
}

func TestSchemaDescribesEveryKey(t *testing.T) {
	expectDescriptions(t, mustConvertToJSONValue(t, config.ServicesSchema()))
}

func TestSchemaAgreesWithTheParser(t *testing.T) {
	compiler := jsonschema.NewCompiler()
	testutil.Must(t, compiler.AddResource("schema.json", mustConvertToJSONValue(t, config.ServicesSchema())))
	schema, err := compiler.Compile("schema.json")
	testutil.Must(t, err)
	validateWithSchema := func(text string) error {
		var document any
		testutil.Must(t, yaml.Unmarshal([]byte(text), &document))
		return schema.Validate(mustConvertToJSONValue(t, document))
	}

	for _, validFile := range []string{
		mustReadManualExample(t, "services"),
		mustReadFile(t, allSettingsYAMLPath),
		`{"$schema": "x.json", "services": []}`,
		serviceHeader + "    health: {type: http, status: 200, jitter: 0}",
	} {
		services := mustParseServices(t, validFile)
		exportedYAML := mustExport(t, config.WriteYAML, services)
		exportedJSON := mustExport(t, config.WriteJSON, services)
		for _, text := range []string{validFile, exportedYAML, exportedJSON} {
			if err := validateWithSchema(text); err != nil {
				t.Errorf("%v\nin:\n%s", err, text)
			}
		}
	}
	for _, test := range invalidServicesFiles {
		if test.violatesSchema && validateWithSchema(test.text) == nil {
			t.Errorf("the schema accepts the invalid file %q", test.text)
		}
	}
}
