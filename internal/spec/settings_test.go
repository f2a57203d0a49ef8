package spec_test

import (
	"encoding/json/v2"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestDefaultSettings(t *testing.T) {
	const millisecond = spec.Duration(time.Millisecond)
	expected := spec.Settings{
		Mode: spec.L2, Hash: spec.Maglev, Affinity: spec.ByFlow, Slots: 65537, OnDown: spec.Keep,
		Tracking: spec.OnDemand, IdleTimeout: spec.Duration(15 * time.Minute),
		Health: spec.Health{
			Type: spec.TCPCheck, Rise: 2, Fall: 2,
			Interval: 1000 * millisecond, Timeout: 700 * millisecond, Jitter: 100 * millisecond,
		},
	}
	if actual := mustBuildService(t, "203.0.113.1:80").Settings; actual != expected {
		t.Errorf("TCP: got %+v, expected %+v", actual, expected)
	}
	expected.Tracking = spec.Always
	expected.IdleTimeout = spec.Duration(2 * time.Minute)
	expected.Health.Type = spec.PingCheck
	if actual := mustBuildService(t, "203.0.113.1:53/udp").Settings; actual != expected {
		t.Errorf("UDP: got %+v, expected %+v", actual, expected)
	}
}

func TestSettingsValidation(t *testing.T) {
	for patchJSON, expectedError := range map[string]string{
		`{"name": "Web-1.a_b"}`:                       "",
		`{"name": "` + strings.Repeat("a", 63) + `"}`: "",
		`{"name": "` + strings.Repeat("a", 64) + `"}`: "up to 63",
		`{"name": "-web"}`:                            "starting with a letter or digit",
		`{"name": "web:80"}`:                          "name",
		`{"name": "web\n"}`:                           "name",
		`{"mode": "gue", "hash": "ring"}`:             "",
		`{"affinity": "client", "tracking": "none"}`:  "",
		`{"mode": "bridge"}`:                          `mode: "bridge" is not one of`,
		`{"hash": ""}`:                                "hash:",
		`{"affinity": "cookie"}`:                      "affinity:",
		`{"tracking": "never"}`:                       "tracking:",
		`{"health": "good"}`:                          "health:",
		`{"idle_timeout": "1s"}`:                      "",
		`{"idle_timeout": "16h"}`:                     "",
		`{"idle_timeout": "0s"}`:                      "from 1s to 16h",
		`{"idle_timeout": "16h1s"}`:                   "from 1s to 16h",
		`{"idle_timeout": "1500ms"}`:                  "whole seconds",
		`{"on_down": "reset", "slow_start": "1h"}`:    "",
		`{"on_down": "drop"}`:                         "on_down:",
		`{"slow_start": "61m"}`:                       "up to 1h",
		`{"slow_start": "-1s"}`:                       "slow_start:",
		`{"mtu": 576}`:                                "",
		`{"mtu": 65535}`:                              "",
		`{"mtu": 575}`:                                "from 576 to 65535",
		`{"mtu": 65536}`:                              "from 576 to 65535",
		`{"slots": 2}`:                                "",
		`{"slots": 1000003}`:                          "",
		`{"slots": 1}`:                                "from 2 to 1000003",
		`{"slots": 1000004}`:                          "from 2 to 1000003",
		`{"slots": 65536}`:                            "the next prime is 65537",
	} {
		var patch spec.Patch
		testutil.Must(t, json.Unmarshal([]byte(patchJSON), &patch))
		original := mustBuildService(t, "203.0.113.1:80", 1)
		patched := original.Patched(patch)
		expectError(t, patchJSON, patched.Validate(), expectedError)
		if patched.Equal(original) {
			t.Errorf("the patch %s had no effect", patchJSON)
		}
	}
}

// A patch clears a setting with a pointer to the zero value, which must not be omitted from JSON.
func TestPatchMarshalsZeroValues(t *testing.T) {
	const expected = `{"name":"","preserve_client":false,"mtu":0,"deny":[]}`
	patch := spec.Patch{Name: new(""), PreserveClient: new(false), MTU: new(0), Deny: &spec.Prefixes{}}
	actual, err := json.Marshal(patch)
	if err != nil || string(actual) != expected {
		t.Errorf("got %s, %v; expected %s", actual, err, expected)
	}
}

func TestParseChoiceIgnoresCaseAndSpaces(t *testing.T) {
	if actual, err := spec.ParseChoice(" IPIP\r", spec.Modes); actual != spec.IPIP || err != nil {
		t.Errorf("got %q, %v; expected ipip", actual, err)
	}
	_, err := spec.ParseChoice("gre", spec.Modes)
	expectError(t, "gre", err, `"ipip"`)
}
