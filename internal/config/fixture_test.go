package config_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

const (
	manualPath = "../../docs/config.md"
	// These two files are golden exports. They set each key to a value other than its default.
	allSettingsYAMLPath = "testdata/all_settings.yaml"
	allSettingsJSONPath = "testdata/all_settings.json"
)

// serviceHeader is a valid services file of two lines. Text appended to it starts on line 3.
const serviceHeader = "services:\n  - address: 203.0.113.1:80\n"

func mustReadFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testutil.Must(t, err)
	return string(data)
}

// mustReadManualExample returns the YAML code block of the manual that has the given label.
func mustReadManualExample(t testing.TB, label string) string {
	t.Helper()
	match := regexp.MustCompile("(?s)```yaml " + label + "\n(.*?)```").FindStringSubmatch(mustReadFile(t, manualPath))
	if match == nil {
		t.Fatalf("%s has no YAML block with the label %q", manualPath, label)
	}
	return match[1]
}

func mustEncodeUTF16(t *testing.T, text string, byteOrder unicode.Endianness) string {
	t.Helper()
	encoded, err := unicode.UTF16(byteOrder, unicode.UseBOM).NewEncoder().String(text)
	testutil.Must(t, err)
	return encoded
}

// parseServices returns the services that text declares, with the defaults filled in.
func parseServices(text string) ([]spec.Service, error) {
	file, err := config.ReadServices(strings.NewReader(text), "lb.yaml")
	if err != nil {
		return nil, err
	}
	var services []spec.Service
	for _, declared := range file.Services {
		services = append(services, declared.Over(spec.Service{}))
	}
	return services, nil
}

func mustParseServices(t testing.TB, text string) []spec.Service {
	t.Helper()
	services, err := parseServices(text)
	if err != nil {
		t.Fatalf("%v\nin:\n%.2000s", err, text)
	}
	return services
}

func mustExport(t *testing.T, write func(io.Writer, []spec.Service) error, services []spec.Service) string {
	t.Helper()
	var output bytes.Buffer
	testutil.Must(t, write(&output, services))
	return output.String()
}

func expectServices(t *testing.T, text string, expected []spec.Service) {
	t.Helper()
	if actual := mustParseServices(t, text); !slices.EqualFunc(actual, expected, spec.Service.Equal) {
		t.Errorf("%s\ngot      %#v\nexpected %#v", text, actual, expected)
	}
}

// expectErrorAtLine checks that err, the result of parsing text, has the given line and contains cause.
func expectErrorAtLine(t *testing.T, text string, err error, line int, cause string) {
	t.Helper()
	fileErr, ok := errors.AsType[*config.Error](err)
	if !ok || fileErr.Line != line || !strings.Contains(err.Error(), cause) {
		t.Errorf("%.300q\ngot error %v\nexpected line %d and %q", text, err, line, cause)
	}
}
