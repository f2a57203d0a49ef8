package spec_test

import (
	"encoding/json/v2"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestHealthValidationAndJSONRoundTrip(t *testing.T) {
	for _, test := range []struct{ healthJSON, expectedError string }{
		{`"none"`, ""},
		{`"ping"`, ""},
		{`"https"`, ""},
		{`"grpc"`, ""},
		{`"dns"`, ""},
		{`"udp"`, "send: a udp check needs"},
		{`{"type": "tcp", "interval": "10ms", "timeout": "1m", "jitter": "5ms", "rise": 1, "fall": 100}`, ""},
		{`{"type": "tcp", "interval": "1h", "jitter": "0s"}`, ""},
		{`{"type": "tcp", "interval": "9ms"}`, "interval:"},
		{`{"type": "tcp", "timeout": "61s"}`, "timeout:"},
		{`{"type": "tcp", "jitter": "501ms"}`, "half the interval"},
		{`{"type": "tcp", "rise": 0}`, "rise:"},
		{`{"type": "tcp", "fall": 101}`, "fall:"},
		{`{"type": "none", "rise": 1}`, "rise: this none check does not use"},
		{`{"type": "ping", "port": 80}`, "port: this ping check does not use"},
		{`{"type": "http", "insecure": true}`, "insecure: this http check does not use"},
		{`{"type": "grpc", "tls": true, "ca_file": "/ca.pem"}`, ""},
		{`{"type": "https", "ca_file": "ca.pem"}`, "an absolute path"},
		{`{"type": "http", "path": "/a?b=c%20d", "host": "[2001:db8::1]:80", "status": "200-299,401"}`, ""},
		{`{"type": "http", "path": "up"}`, "path:"},
		{`{"type": "http", "path": "/a\r\nb"}`, "path:"},
		{`{"type": "http", "host": "a\r\nb"}`, "host:"},
		{`{"type": "http", "status": "299-200"}`, "status:"},
		{`{"type": "http", "body": "` + strings.Repeat("a", 1025) + `"}`, "the limit is 1024"},
		{`{"type": "dns", "query": "a..b"}`, "query:"},
		{`{"type": "dns", "record": "any"}`, "record:"},
		{`{"type": "udp", "send": "hex:00 ff", "expect": "pong"}`, ""},
		{`{"type": "udp", "send": "ping", "expect": "hex:0"}`, "expect:"},
		{`{"Type": "tcp", "rise": null}`, ""},
	} {
		var health spec.Health
		testutil.Must(t, json.Unmarshal([]byte(test.healthJSON), &health))
		expectError(t, test.healthJSON, spec.Patch{Health: &health}.Validate(), test.expectedError)
		if test.expectedError != "" {
			continue
		}
		marshaled, err := json.Marshal(health)
		testutil.Must(t, err)
		var decoded spec.Health
		if err := json.Unmarshal(marshaled, &decoded); err != nil || decoded != health {
			t.Errorf("%s marshals as %s, which decodes as %+v with error %v", test.healthJSON, marshaled, decoded, err)
		}
	}
}

func TestHealthRejectsUnknownOptions(t *testing.T) {
	var health spec.Health
	err := json.Unmarshal([]byte(`{"type": "http", "url": "/"}`), &health)
	if err == nil || !strings.Contains(err.Error(), `unknown field "url"`) {
		t.Errorf(`got error %v, expected unknown field "url"`, err)
	}
}

func TestHealthCheckOfPortRangeNeedsAPort(t *testing.T) {
	service := spec.NewService(mustParseAddress(t, "203.0.113.1:8000-8099"))
	expectError(t, "no port", service.Validate(), "{type: tcp, port: 8000}")
	for port, isInRange := range map[uint16]bool{8099: true, 8100: false} {
		service.Health.Port = port
		expectError(t, port, service.Validate(), "")
		if actual, isServicePort := service.CheckPort(); actual != port || isServicePort != isInRange {
			t.Errorf("CheckPort returned %d, %t; expected %d, %t", actual, isServicePort, port, isInRange)
		}
	}
}

func TestStatusesContains(t *testing.T) {
	for status, expected := range map[int]bool{199: false, 200: true, 299: true, 300: false, 401: true, 402: false} {
		if actual := spec.Statuses("200-299,401").Contains(status); actual != expected {
			t.Errorf("status %d: got %t, expected %t", status, actual, expected)
		}
	}
}
