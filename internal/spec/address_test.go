package spec_test

import (
	"testing"

	"github.com/lbctl/lbctl/internal/spec"
)

// validAddresses maps each input to its canonical form.
var validAddresses = map[string]string{
	"203.0.113.1:80":               "203.0.113.1:80/tcp",
	"  203.0.113.1:53/UDP\r\n":     "203.0.113.1:53/udp",
	"203.0.113.1:1/Tcp":            "203.0.113.1:1/tcp",
	"10.0.0.1:65535":               "10.0.0.1:65535/tcp",
	"203.0.113.1:8000-8099":        "203.0.113.1:8000-8099/tcp",
	"203.0.113.1:80-80":            "203.0.113.1:80/tcp",
	"203.0.113.1:1-65535":          "203.0.113.1:*/tcp",
	"[2001:DB8:0:0::1]:*/udp":      "[2001:db8::1]:*/udp",
	"[::ffff:203.0.113.1]:443/tcp": "203.0.113.1:443/tcp",
}

// invalidAddresses maps each input to a part of its error message.
var invalidAddresses = map[string]string{
	"":                      "not an IP address and a port",
	"203.0.113.1":           "not an IP address and a port",
	"example.com:80":        "not an IP address and a port",
	"2001:db8::1:80":        "not an IP address and a port",
	"[2001:db8::1]":         "not an IP address and a port",
	"203.0.113.01:80":       "not an IP address and a port",
	"203.0.113.1:":          "the port is not",
	"203.0.113.1:0":         "the port is not",
	"203.0.113.1:65536":     "the port is not",
	"203.0.113.1:http":      "the port is not",
	"203.0.113.1:+80":       "the port is not",
	"203.0.113.1:90-80":     "the port is not",
	"203.0.113.1:80-":       "the port is not",
	"203.0.113.1:1-65536":   "the port is not",
	"203.0.113.1:80,443":    "the port is not",
	"203.0.113.1:80/":       "neither tcp nor udp",
	"203.0.113.1:80/sctp":   "neither tcp nor udp",
	"0.0.0.0:80":            "unspecified",
	"127.0.0.1:80":          "loopback",
	"[::ffff:127.0.0.1]:80": "loopback",
	"224.0.0.1:80":          "multicast",
	"255.255.255.255:80":    "broadcast",
	"[fe80::1]:80":          "link-local",
	"[2001:db8::1%eth0]:80": "zone",
}

func TestParseAddress(t *testing.T) {
	for text, expected := range validAddresses {
		if actual := mustParseAddress(t, text).String(); actual != expected {
			t.Errorf("%q parses as %s, expected %s", text, actual, expected)
		}
	}
	for text, expected := range invalidAddresses {
		_, err := spec.ParseAddress(text)
		expectError(t, text, err, expected)
	}
}

func FuzzParseAddress(f *testing.F) {
	for _, seeds := range []map[string]string{validAddresses, invalidAddresses} {
		for text := range seeds {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := spec.ParseAddress(text)
		if err != nil {
			expectError(t, text, err, "use the form")
			return
		}
		ports := parsed.Ports
		if !parsed.VIP.IsGlobalUnicast() || parsed.VIP.Is4In6() || ports.First == 0 || ports.First > ports.Last {
			t.Errorf("%q parses as the invalid address %#v", text, parsed)
		}
		marshaled, _ := parsed.MarshalText()
		var reparsed spec.Address
		if err := reparsed.UnmarshalText(marshaled); err != nil || reparsed != parsed {
			t.Errorf("%q marshals as %s, which parses as %s with error %v", text, marshaled, reparsed, err)
		}
	})
}

func TestParseEndpoint(t *testing.T) {
	for text, expected := range map[string]string{
		"\t192.0.2.1\r": "192.0.2.1", "2001:DB8::1": "2001:db8::1", "::ffff:192.0.2.1": "192.0.2.1",
		"192.0.2.1:8080": "192.0.2.1:8080", "[2001:DB8::1]:80": "[2001:db8::1]:80",
	} {
		if got, err := spec.ParseEndpoint(text); err != nil || got.String() != expected {
			t.Errorf("%q parses as %s with error %v, expected %s", text, got, err, expected)
		}
	}
	for text, expected := range map[string]string{
		"":                 "not an IP address",
		"web1":             "not an IP address",
		"192.0.2.0/24":     "not an IP address",
		"192.0.2.1:0":      "not an IP address",
		"192.0.2.1:65536":  "not an IP address",
		"::1":              "loopback",
		"2001:db8::1%eth0": "zone",
	} {
		_, err := spec.ParseEndpoint(text)
		expectError(t, text, err, expected)
	}
}
