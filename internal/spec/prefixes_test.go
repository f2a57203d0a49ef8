package spec_test

import (
	"encoding/json/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// mustParsePrefixes parses a space-separated list.
func mustParsePrefixes(t *testing.T, text string) spec.Prefixes {
	t.Helper()
	prefixes, err := spec.ParsePrefixes(strings.Fields(text)...)
	testutil.Must(t, err)
	return prefixes
}

func TestPrefixSetsAreNormalizedAndComparable(t *testing.T) {
	prefixes := mustParsePrefixes(t,
		"2001:DB8::1/32 10.9.8.7/8 ::ffff:192.0.2.0/120 10.0.0.0/8 ::/0 0.0.0.0/0 10.0.0.1")
	const expected = `["0.0.0.0/0","10.0.0.0/8","10.0.0.1/32","192.0.2.0/24","::/0","2001:db8::/32"]`
	marshaled, err := json.Marshal(prefixes)
	if err != nil || string(marshaled) != expected {
		t.Errorf("got %s, %v; expected %s", marshaled, err, expected)
	}
	var decoded spec.Prefixes
	testutil.Must(t, json.Unmarshal(marshaled, &decoded))
	if decoded != prefixes {
		t.Errorf("the decoded set %s differs from the original %s", decoded, prefixes)
	}
	if other := mustParsePrefixes(t, "10.0.0.0/8"); other == prefixes || other.Digest() == prefixes.Digest() {
		t.Error("different sets compare equal or have the same digest")
	}
	if mustParsePrefixes(t, "") != (spec.Prefixes{}) {
		t.Error("the empty set differs from the zero value")
	}
}

func TestPrefixLimitCountsDistinctPrefixes(t *testing.T) {
	var list []netip.Prefix
	for addr := netip.MustParseAddr("10.0.0.0"); len(list) <= spec.MaxPrefixes; addr = addr.Next() {
		list = append(list, netip.PrefixFrom(addr, 32))
	}
	_, err := spec.NewPrefixes(list)
	expectErrorKind(t, err, spec.ErrLimitExceeded, "the limit is 100000")
	list[0] = list[1]
	_, err = spec.NewPrefixes(list)
	expectError(t, "with one duplicate", err, "")
}
