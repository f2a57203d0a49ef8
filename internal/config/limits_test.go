package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/spec"
)

// generateServicesFile returns a file whose backends cycle through addressCount distinct addresses.
// The first service starts on line 2, and each service takes backendCount+2 lines.
func generateServicesFile(serviceCount, backendCount, addressCount int) string {
	var text strings.Builder
	text.WriteString("services:\n")
	for serviceIndex := range serviceCount {
		fmt.Fprintf(&text, "- {address: '203.0.113.1:%d', backends: [\n", serviceIndex+1)
		for backendIndex := range backendCount {
			host := (serviceIndex*backendCount + backendIndex) % addressCount
			fmt.Fprintf(&text, "  {address: 10.%d.%d.%d, weight: 2},\n", host>>16, host>>8&255, host&255)
		}
		text.WriteString("  ]}\n")
	}
	return text.String()
}

// generateExponentialAliases returns a file in which each of 50 anchors merges the previous one twice, so that its
// expanded size is exponential.
func generateExponentialAliases() string {
	var text strings.Builder
	text.WriteString("x-0: &0 {mode: ipip}\n")
	for i := range 50 {
		fmt.Fprintf(&text, "x-%d: &%[1]d {<<: [*%d, *%[2]d]}\n", i+1, i)
	}
	return text.String() + serviceHeader + "    <<: *50"
}

// An infiniteReader never returns io.EOF.
type infiniteReader struct{}

func (infiniteReader) Read(buffer []byte) (int, error) { return len(buffer), nil }

func TestFilesAtTheLimitsAreAccepted(t *testing.T) {
	mustParseServices(t, generateServicesFile(spec.MaxServices, 0, 1))
	mustParseServices(t, generateServicesFile(16, spec.MaxBackends, spec.MaxBackendAddresses))
}

func TestFilesOverTheLimitsAreRejected(t *testing.T) {
	for _, test := range []struct {
		text  string
		line  int
		cause string
	}{
		{generateServicesFile(spec.MaxServices+1, 0, 1), 2 + 2*spec.MaxServices, "the limit is 4096 services"},
		{generateServicesFile(1, spec.MaxBackends+1, 1<<20), 2, "the limit is 4096 in a service"},
		{generateServicesFile(16, spec.MaxBackends, 1<<20), 2 + 15*(spec.MaxBackends+2), "the limit is 65535"},
		{generateExponentialAliases(), 21, "limit of 8000000"},
		{"services: [" + strings.Repeat("a,", config.MaxValues) + "]", 0, "limit of 8000000"},
		{strings.Repeat("[", 1<<20), 1, "depth"},
	} {
		_, err := parseServices(test.text)
		expectErrorAtLine(t, test.text, err, test.line, test.cause)
	}
	_, err := config.ReadServices(infiniteReader{}, "lb.yaml")
	expectErrorAtLine(t, "infinite input", err, 0, "limit of 64 MiB")
}

func BenchmarkReadServices(b *testing.B) {
	const serviceCount = 1000
	for _, backendCount := range []int{100, 1000} {
		text := generateServicesFile(serviceCount, backendCount, 50_000)
		b.Run(fmt.Sprintf("%dx%d", serviceCount, backendCount), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				mustParseServices(b, text)
			}
		})
	}
}
