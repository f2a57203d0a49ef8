package config_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestServicesExampleInTheManual(t *testing.T) {
	services := mustParseServices(t, mustReadManualExample(t, "services"))
	web := services[0]
	dns := services[1]

	expectedSettings := spec.NewService(web.Address).Settings
	expectedSettings.Name = "web"
	expectedSettings.Mode = spec.IPIP
	expectedSettings.SlowStart = spec.Duration(30 * time.Second)
	expectedSettings.Health = spec.NewHealth(spec.HTTPCheck, spec.DefaultCheckInterval)
	expectedSettings.Health.Path = "/healthz"
	expectedSettings.Health.Status = "200,204"
	if web.Settings != expectedSettings {
		t.Errorf("got settings %+v, expected %+v", web.Settings, expectedSettings)
	}
	if expected := "[2001:db8::1]:53/udp"; dns.Address.String() != expected {
		t.Errorf("the second service has the address %s, expected %s", dns.Address, expected)
	}
	newEndpoint := func(text string) spec.Endpoint { return spec.Endpoint{Addr: netip.MustParseAddr(text)} }
	for i, expected := range [][]spec.Backend{
		{
			{Address: newEndpoint("192.0.2.1"), Weight: 1},
			{Address: newEndpoint("192.0.2.2"), Weight: 3},
			{Address: newEndpoint("192.0.2.9"), Weight: 1, Backup: true},
		},
		{
			{Address: newEndpoint("2001:db8:b::1"), Weight: 1},
			{Address: newEndpoint("2001:db8:b::2"), Weight: 1, Drain: true},
		},
	} {
		if !slices.Equal(services[i].Backends, expected) {
			t.Errorf("%s: got backends %+v, expected %+v", services[i], services[i].Backends, expected)
		}
	}
}

func TestEncodingAndSpellingVariantsAreEquivalent(t *testing.T) {
	example := mustReadManualExample(t, "services")
	expected := mustParseServices(t, example)
	crlf := strings.ReplaceAll(example, "\n", "\r\n")
	variants := []string{
		crlf,
		"\ufeff" + crlf,
		mustEncodeUTF16(t, crlf, unicode.LittleEndian),
		mustEncodeUTF16(t, crlf, unicode.BigEndian),
		strings.TrimSpace(example),
		"---\n" + example + "---\n",
		strings.ReplaceAll(example, "\n", " \t\n\n"),
	}
	for _, edit := range []struct{ old, new string }{
		{"mode: ipip", "Mode: IPIP"},
		{"slow_start: 30s", "slow-start: 30 S"},
		{"slow_start: 30s", "slow_start: 0.5m"},
		{"weight: 3", `weight: " 3"`},
		{"weight: 3", "weight: 003"},
		{"weight: 3", "weight: 3.0"},
		{"true", "Yes"},
		{"[200, 204]", `"200, 204"`},
		{"80/tcp", "80"},
		{"/udp", "/UDP"},
		{"soa", "SOA"},
		{"- 192.0.2.1", "- address: ' 192.0.2.1 '"},
		{"192.0.2.2", `"::ffff:192.0.2.2"`},
	} {
		variants = append(variants, strings.Replace(example, edit.old, edit.new, 1))
	}
	for i, variant := range variants {
		if variant == example {
			t.Fatalf("variant %d is identical to the example", i)
		}
		expectServices(t, variant, expected)
	}
}

// An explicit key overrides a merged key, and an earlier merged mapping overrides a later one.
func TestMergeKeyPrecedence(t *testing.T) {
	expected := mustParseServices(t, serviceHeader+"    mode: ipip\n    hash: ring\n    slots: 251\n    mtu: 1300")
	expectServices(t, `
x-base: &base {mode: gue, hash: ring, mtu: 1400}
x-tunnel: &tunnel {<<: *base, mode: ipip}
x-other: &other {hash: jump, slots: 251}
services:
  - <<: [*tunnel, *other]
    address: 203.0.113.1:80
    mtu: 1300
`, expected)
}

func TestRemovingAllBackendsRequiresAnExplicitEmptyList(t *testing.T) {
	current := mustParseServices(t, serviceHeader+"    backends: [192.0.2.1]")
	rejectOmittedBackends := func(text string) error {
		file, err := config.ReadServices(strings.NewReader(text), "lb.yaml")
		testutil.Must(t, err)
		return file.RejectOmittedBackends(func() ([]spec.Service, error) { return current, nil })
	}
	expectErrorAtLine(t, serviceHeader, rejectOmittedBackends(serviceHeader), 2, "write 'backends: []'")
	// A new service may omit the key.
	testutil.Must(t, rejectOmittedBackends(serviceHeader+"    backends: []\n  - address: 203.0.113.1:81"))
}

func TestParseHealth(t *testing.T) {
	customized := spec.NewHealth(spec.HTTPCheck, spec.Duration(10*time.Second))
	customized.Status = "200"
	customized.Body = " ok "
	customized.Jitter = 0
	for text, expected := range map[string]spec.Health{
		" NONE ": spec.NewHealth(spec.NoCheck, 0),
		"https":  spec.NewHealth(spec.HTTPSCheck, spec.DefaultCheckInterval),
		`{status: 200, body: " ok ", jitter: 0s, interval: 10s, type: http}`: customized,
	} {
		if actual, err := config.ParseHealth(text); actual != expected || err != nil {
			t.Errorf("%s: got %+v, %v; expected %+v", text, actual, err, expected)
		}
	}
	for text, expectedPrefix := range map[string]string{
		"":                     "specify a type",
		"good":                 `"good" is not one of`,
		"{type: tcp, path: /}": "path: this tcp check",
		"{type: http":          "unexpected end of the text",
	} {
		if _, err := config.ParseHealth(text); err == nil || !strings.HasPrefix(err.Error(), expectedPrefix) {
			t.Errorf("%q: got error %v, expected one starting with %q", text, err, expectedPrefix)
		}
	}
}

func FuzzServices(f *testing.F) {
	f.Add(mustReadManualExample(f, "services"))
	f.Add(mustReadFile(f, allSettingsYAMLPath))
	f.Add(serviceHeader + `    health: {type: http, body: "\x7f\N\L\uFEFF<\U0001F600"}`)
	for _, test := range invalidServicesFiles {
		f.Add(test.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		services, err := parseServices(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "lb.yaml") {
				t.Errorf("the error %q does not name the file", err)
			}
			return
		}
		expectServices(t, mustExport(t, config.WriteYAML, services), services)
		expectServices(t, mustExport(t, config.WriteJSON, services), services)
	})
}
