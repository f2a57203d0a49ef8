package compat

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/config"
)

// A schemaNode is the part of a JSON Schema that defines keys and enumerated values.
type schemaNode struct {
	Type       any                   `json:"type"`
	Enum       []any                 `json:"enum"`
	Properties map[string]schemaNode `json:"properties"`
	Items      *schemaNode           `json:"items"`
	AnyOf      []schemaNode          `json:"anyOf"`
}

func (n schemaNode) describe(path string) []string {
	var lines []string
	if n.Type != nil {
		lines = append(lines, fmt.Sprint(path, " ", n.Type))
	}
	for _, value := range n.Enum {
		lines = append(lines, fmt.Sprint(path, " = ", value))
	}
	for key, property := range n.Properties {
		lines = append(lines, property.describe(path+"."+key)...)
	}
	if n.Items != nil {
		lines = append(lines, n.Items.describe(path+"[]")...)
	}
	for _, alternative := range n.AnyOf {
		lines = append(lines, alternative.describe(path)...)
	}
	return lines
}

// The golden file lists the released keys and values, which must not be renamed or removed.
func TestServicesFileKeys(t *testing.T) {
	encoded, err := json.Marshal(config.ServicesSchema())
	if err != nil {
		t.Fatal(err)
	}
	var schema schemaNode
	if err := json.Unmarshal(encoded, &schema); err != nil {
		t.Fatal(err)
	}
	expectGoldenLines(t, "services_file.txt", schema.describe("file"))
}

// The host file, which is the daemon's own configuration, has no schema. Its keys are the JSON tags of config.Host.
func TestHostFileKeys(t *testing.T) {
	lines := describeJSONType("file", reflect.TypeFor[config.Host]())
	for index, line := range lines {
		lines[index] = strings.ReplaceAll(line, "?", "") // "?" marks omitempty; this file is never encoded.
	}
	expectGoldenLines(t, "host_file.txt", lines)
}

// The flags of 'lbctl service add' have no defaults of their own. The daemon applies the defaults of a services file.
func TestServiceDefaults(t *testing.T) {
	var lines []string
	for _, protocol := range []string{"tcp", "udp"} {
		content := fmt.Sprintf("services: [{address: '203.0.113.1:80/%s', backends: [192.0.2.1]}]", protocol)
		file, err := config.ReadServices(strings.NewReader(content), "test")
		if err != nil {
			t.Fatal(err)
		}
		// Applying the declaration over an empty service fills in the defaults.
		encoded, err := json.Marshal(file.Services[0].Over(api.ServiceSpec{}))
		if err != nil {
			t.Fatal(err)
		}
		var service any
		if err := json.Unmarshal(encoded, &service); err != nil {
			t.Fatal(err)
		}
		visitJSONScalars(protocol, service, func(path string, value any) {
			lines = append(lines, fmt.Sprint(path, " = ", value))
		})
	}
	expectGoldenLines(t, "service_defaults.txt", lines)
}
