package config_test

import (
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/config"
)

// invalidServicesFiles lists files that the parser must reject, with the line and a part of the message.
// serviceHeader is a valid file of two lines that declares the service 203.0.113.1:80.
var invalidServicesFiles = []struct {
	text  string
	line  int
	cause string
	// violatesSchema is set if the JSON Schema must reject the file too.
	violatesSchema bool
}{
	{"", 0, "write 'services: []'", true},
	{"# nothing\n\n---\n", 0, "only comments", true},
	{"services:\n", 1, "services: the list is missing", true},
	{"{}", 1, `"services" is missing`, true},
	{"- address: 203.0.113.1:80", 1, "found a list, expected a mapping with keys such as 'services: ...'", true},
	{"services: web", 1, "expected a list", true},
	{"service: []", 1, `did you mean "services"?`, true},
	{"pool: &pool []\nservices: []", 1, `must start with "x-"`, true},
	{"services: []\n---\nservices: []", 2, "second YAML document", false},
	{"services:\n  - name: web", 2, `"address" is missing`, true},
	{"services:\n  - address: 203.0.113.1", 2, "not an IP address and a port", true},
	{"services:\n  - address: [2001:db8::1]:53/udp", 2, `put it in quotes: "[2001:db8::1]:53/udp"`, false},
	{"services:\n  - {address: [2001:db8::1]:53}", 2, `put it in quotes: "[2001:db8::1]:53"`, false},
	{serviceHeader + "  -", 3, "the value is missing", true},
	{serviceHeader + "    backends:", 3, "backends: the list is missing", true},
	{serviceHeader + "    mode:\n    hash: jump", 3, "mode: the value is missing", true},
	{serviceHeader + "    name: ~", 3, "name: the value is missing", true},
	{serviceHeader + "    back", 3, "truncated", false},
	{serviceHeader + "    mode ipip\n    hash: jump", 3, "add the colon", false},
	{serviceHeader + "    backends:\n      - {address: 192.0.2.1, wei\n", 4, "truncated", false},
	{serviceHeader + "    name: \"web\n\n", 3, "truncated", false},
	{serviceHeader + "\tmode: ipip", 3, "no tab", false},
	{"services:\n  - name:\u00a0web\n    mode: ipip", 3, "line 2 has a no-break space", false},
	{serviceHeader + "   mode: ipip", 3, "check the indentation", false},
	{serviceHeader + "    name: caf\xe9\n\n", 3, "UTF-8", false},
	{serviceHeader + "    name: !secret web", 3, "as a tag", false},
	{serviceHeader + "    backends: *pool", 3, "pool", false},
	{serviceHeader + "    backends: &pool [*pool]", 3, "inside its own anchor", false},
	{serviceHeader + "    <<: 1", 3, "expected a mapping", false},
	{serviceHeader + "    mode: ipip\n    MODE: gue", 4, `"mode" is also on line 3`, true},
	{serviceHeader + "    idleTimeout: 1m", 3, `did you mean "idle_timeout"?`, true},
	{serviceHeader + "    colour: red", 3, "the valid keys here are address, name, mode", true},
	{serviceHeader + "    mode: [ipip]", 3, "expected a single value", true},
	{serviceHeader + "    mode: gre", 3, `mode: "gre" is not one of`, true},
	{serviceHeader + "    name: my web", 3, "name: ", true},
	{serviceHeader + "    name: " + strings.Repeat("a", 5000), 3, "the limit is 4096", true},
	{serviceHeader + "    slots: 65536", 3, "the next prime is 65537", false},
	{serviceHeader + "    slots: 99999999999999999999", 3, "out of range", true},
	{serviceHeader + "    idle_timeout: 900", 3, "with a unit", true},
	{serviceHeader + "    health: {type:http}", 3, "a space after the colon", true},
	{serviceHeader + "    health: {type: http, status: 200,204}", 3, "a comma ends a value", false},
	{serviceHeader + "    health: {path: /}", 3, `"type" is missing`, true},
	{serviceHeader + "    health:\n      type: http\n      status: 99", 5, "health: status: ", true},
	{serviceHeader + "    health:\n      type: http\n      status: []", 5, "health: status: ", true},
	{serviceHeader + "    health:\n      type: tcp\n      port: 70000", 5, "from 0 to 65535", true},
	{serviceHeader + "    health:\n      type: tcp\n      rise: 0", 5, "health: rise: 0", true},
	{serviceHeader + "    health:\n      type: tcp\n      path: /", 5, "does not use the option", false},
	{serviceHeader + "    health: udp", 3, "a payload to send", false},
	{"x-a: &a\n  slots: 4\n" + serviceHeader + "    <<: *a", 2, "not a prime", false},
	{"services:\n  - address: 203.0.113.1:*", 2, "needs a port for its health check", false},
	{serviceHeader + "    backends:\n      - 192.0.2.1\n      - 192.0.2.", 5, "not an IP address", true},
	{serviceHeader + "    backends:\n      - 192.0.2.1:80", 4, "specify only 192.0.2.1", false},
	{
		serviceHeader + "    backends:\n      - 192.0.2.1\n      - 192.0.2.2\n      - 192.0.2.1",
		6, "listed twice", false,
	},
	{serviceHeader + "    backends:\n      - 203.0.113.1\n      - 192.0.2.1", 4, "the service's VIP", false},
	{
		serviceHeader + "    backends:\n      - 192.0.2.2\n      - {address: 192.0.2.1, weight: -1}",
		5, "from 0 to 65535", true,
	},
	{serviceHeader + "    backends:\n      - {address: 192.0.2.1, weight: 1.5}", 4, "whole number", true},
	{
		serviceHeader + "    backends:\n      - {address: 192.0.2.1, weight: }",
		4, "weight: the value is missing", true,
	},
	{serviceHeader + "    backends:\n      - {address: 192.0.2.1, drain: maybe}", 4, "true or false", true},
	{
		serviceHeader + "    hash: jump\n    backends:\n" +
			"      - {address: 192.0.2.1, bucket: 1}\n      - {address: 192.0.2.2, bucket: 1}",
		6, "a unique bucket", false,
	},
	{serviceHeader + "  - name: again\n    address: 203.0.113.1:80/TCP", 4, "listed twice", false},
	{
		serviceHeader + "    name: web\n  - address: 203.0.113.1:81\n    name: web",
		5, "belongs to 203.0.113.1:80/tcp", false,
	},
	{
		"services:\n  - {address: '203.0.113.1:1-5', health: none}\n  - {address: '203.0.113.1:3-9', health: none}",
		3, "partially overlaps", false,
	},
}

func TestInvalidServicesFileReportsLineAndCause(t *testing.T) {
	for _, test := range invalidServicesFiles {
		_, err := parseServices(test.text)
		expectErrorAtLine(t, test.text, err, test.line, test.cause)
	}
}

func TestInvalidFilterRateOrQUICSettingReportsLineAndCause(t *testing.T) {
	const (
		tcpHeader  = "services:\n- address: 203.0.113.1:443\n"
		udpHeader  = "services:\n- address: 203.0.113.1:443/udp\n"
		quicHeader = udpHeader + "  affinity: quic\n"
	)
	for _, test := range []struct{ text, expectedError string }{
		{
			tcpHeader + "  deny:\n  - 10.0.0.0/8\n  - 10.0.0/24\n",
			`line 5: "10.0.0/24" is not an IP address or a prefix`,
		},
		{tcpHeader + "  allow: 10.0.0.0/8\n", `line 3: allow: found "10.0.0.0/8", expected a list`},
		{tcpHeader + "  allow:\n", "line 3: allow: the value is missing"},
		{tcpHeader + "  service_rate: 10000001\n", "line 3: service_rate: 10000001 is out of range; specify up to"},
		{tcpHeader + "  affinity: quic\n", "line 3: affinity: QUIC runs over UDP"},
		{
			udpHeader + "  client_rate: 5\n  tracking: on-demand\n",
			"line 4: tracking: on-demand cannot detect which UDP flows are new",
		},
		{quicHeader + "  quic_config: 7\n", "line 4: quic_config: 7 is out of range; specify"},
		{quicHeader + "  server_id_length: 16\n", "line 4: server_id_length: 16 is out of range; specify from 1 to 15"},
		{
			quicHeader + "  backends:\n  - 2001:db8:1::1\n  - 2001:db8:2::1\n",
			"line 6: backend 2001:db8:2::1: server ID 00000001 is also used by 2001:db8:1::1",
		},
		{
			quicHeader + "  backends:\n  - 192.0.2.1\n  - {address: 192.0.2.2, server_id: \"0xC0:00:02:01\"}\n",
			"line 6: backend 192.0.2.2: server ID c0000201 is also used by 192.0.2.1",
		},
		{
			quicHeader + "  backends:\n  - {address: 192.0.2.2, server_id: 01}\n",
			"line 5: backend 192.0.2.2: server_id 01 is not 4 bytes long",
		},
	} {
		if _, err := parseServices(test.text); err == nil || !strings.Contains(err.Error(), test.expectedError) {
			t.Errorf("%sgot error %v, expected %q", test.text, err, test.expectedError)
		}
	}
}

func TestTruncatedJSONIsRejected(t *testing.T) {
	services := mustParseServices(t, mustReadManualExample(t, "services"))
	text := strings.TrimSpace(mustExport(t, config.WriteJSON, services))
	for length := range len(text) {
		if _, err := parseServices(text[:length]); err == nil {
			t.Fatalf("the parser accepted the truncated file %s", text[:length])
		}
	}
}
