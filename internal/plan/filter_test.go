package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// Each expected range is its first address and its decision. "not_allowed" applies to addresses that
// match no prefix while the allow list is not empty.
func TestBuildFilterRanges(t *testing.T) {
	mustParsePrefixes := func(text string) spec.Prefixes {
		prefixes, err := spec.ParsePrefixes(strings.Fields(text)...)
		testutil.Must(t, err)
		return prefixes
	}
	for _, test := range []struct{ name, allow, deny, expected string }{
		{"no lists", "", "", "[{0.0.0.0 admitted}]"},
		{"other address family", "::/0", "", "[{0.0.0.0 not_allowed}]"},
		{"deny wins a tie", "128.0.0.0/1", "128.0.0.0/1", "[{0.0.0.0 not_allowed} {128.0.0.0 denied}]"},
		{
			"adjacent prefixes merge", "", "10.0.0.0/8 11.0.0.0/8",
			"[{0.0.0.0 admitted} {10.0.0.0 denied} {12.0.0.0 admitted}]",
		},
		{
			"longest prefix decides", "0.0.0.0/0 10.1.0.0/20", "10.0.0.0/8",
			"[{0.0.0.0 admitted} {10.0.0.0 denied} {10.1.0.0 admitted} {10.1.16.0 denied} {11.0.0.0 admitted}]",
		},
	} {
		service := plan.Service{
			Address: spec.Address{VIP: vipIPv4},
			Allow:   mustParsePrefixes(test.allow),
			Deny:    mustParsePrefixes(test.deny),
		}
		if actual := fmt.Sprint(service.BuildFilterRanges()); actual != test.expected {
			t.Errorf("%s: got %s, expected %s", test.name, actual, test.expected)
		}
	}
}
