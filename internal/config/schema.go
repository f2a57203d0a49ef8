package config

import (
	"maps"
	"reflect"

	"github.com/lbctl/lbctl/internal/spec"
)

// A Schema is a JSON Schema or a subschema.
type Schema map[string]any

// Regular expressions for the canonical spelling of values.
const (
	portPattern          = `[1-9][0-9]{0,4}`
	ipv4Pattern          = `[0-9]{1,3}(\.[0-9]{1,3}){3}`
	ipv6Pattern          = `[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*`
	bracketedIPv6Pattern = `\[[0-9A-Fa-f:.]+\]`
	statusRangePattern   = `[1-5][0-9]{2}(-[1-5][0-9]{2})?`

	serviceAddressPattern = `^(` + ipv4Pattern + `|` + bracketedIPv6Pattern + `):` +
		`(\*|` + portPattern + `(-` + portPattern + `)?)(/(tcp|udp))?$`
	endpointPattern = `^(` + ipv4Pattern + `(:` + portPattern + `)?|` + ipv6Pattern + `|` +
		bracketedIPv6Pattern + `:` + portPattern + `)$`
	prefixPattern   = `^[0-9A-Fa-f:.]+(/[0-9]{1,3})?$`
	durationPattern = `^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+)$`
	statusesPattern = `^` + statusRangePattern + `(, *` + statusRangePattern + `)*$`
)

// ServicesSchema returns the JSON Schema of a services file in its canonical spelling. It covers
// the rules for each key; only [ReadServices] checks the rules that involve several keys.
func ServicesSchema() Schema {
	schema := buildTypeSchema(reflect.TypeFor[ServicesFile](), buildKeyAnnotations())
	schema["$schema"] = "https://json-schema.org/draft/2020-12/schema"
	schema["title"] = "lbctl services"
	schema["patternProperties"] = Schema{"^" + extensionPrefix: true, `^\$schema$`: true}
	return schema
}

// buildTypeSchema returns the schema of goType. annotations holds extra keywords for each key.
func buildTypeSchema(goType reflect.Type, annotations map[string]Schema) Schema {
	zero := reflect.Zero(goType)
	switch zero.Interface().(type) {
	case spec.Address:
		return Schema{"type": "string", "pattern": serviceAddressPattern}
	case spec.Endpoint:
		return Schema{"type": "string", "pattern": endpointPattern}
	case spec.Prefixes:
		item := Schema{"type": "string", "pattern": prefixPattern}
		return Schema{"type": "array", "maxItems": spec.MaxPrefixes, "items": item}
	case spec.Duration:
		return Schema{"anyOf": []Schema{{"type": "string", "pattern": durationPattern}, {"const": 0}}}
	case spec.Statuses:
		item := Schema{
			"type":    []string{"integer", "string"},
			"minimum": 100,
			"maximum": 599,
			"pattern": statusesPattern,
		}
		return Schema{"anyOf": []Schema{item, {"type": "array", "items": item, "minItems": 1}}}
	}
	switch {
	case goType.Kind() == reflect.Pointer:
		return buildTypeSchema(goType.Elem(), annotations)
	case goType.Kind() == reflect.String:
		return Schema{"type": "string"}
	case goType.Kind() == reflect.Slice:
		return Schema{"type": "array", "items": buildTypeSchema(goType.Elem(), annotations)}
	case goType.Kind() == reflect.Bool:
		return Schema{"type": "boolean"}
	case zero.CanUint():
		return Schema{"type": "integer", "minimum": 0, "maximum": getMaxUint(goType)}
	case zero.CanInt():
		return Schema{"type": "integer"}
	}
	return buildObjectSchema(listFields(goType), annotations)
}

func buildObjectSchema(fields []field, annotations map[string]Schema) Schema {
	properties := Schema{}
	requiredKeys := []string{}
	for _, f := range fields {
		property := buildTypeSchema(f.goType, annotations)
		maps.Copy(property, annotations[f.key])
		if choices := enumValues[f.key]; choices != nil {
			property["enum"] = choices
		}
		properties[f.key] = property
		if f.isRequired {
			requiredKeys = append(requiredKeys, f.key)
		}
	}
	object := Schema{
		"type":                 "object",
		"properties":           properties,
		"required":             requiredKeys,
		"additionalProperties": false,
	}
	// The value of the field with the tag option "short" may be written in place of the whole object.
	if shortField, ok := findShortField(fields); ok {
		return Schema{"anyOf": []any{properties[shortField.key], object}}
	}
	return object
}
