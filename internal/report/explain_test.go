//go:build linux

package report

// Explain reports what the XDP program would do with a client's packet. A service's filter is its allow and deny lists
// of source prefixes. "The slot is settled" is the reason for an admitted packet that is forwarded by its hash alone.

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// fakeExplainSource has one service, and returns the same XDP decision for every flow. It implements only the methods
// of State and ServiceReader that Explain calls.
type fakeExplainSource struct {
	State
	ServiceReader
	service spec.Service
	answer  dataplane.Explanation
}

func (s fakeExplainSource) FindService(string) (spec.Service, error)          { return s.service, nil }
func (s fakeExplainSource) ReadStates(...spec.Address) (serviceStates, error) { return nil, nil }

func (s fakeExplainSource) ListEnclosingServices(spec.Address) []spec.Address {
	return []spec.Address{s.service.Address}
}

func (s fakeExplainSource) GetPlan(spec.Address) plan.Service {
	return plan.BuildServicePlan(s.service, plan.NewObservations(), nil)
}

func (s fakeExplainSource) Explain(spec.Address, netip.AddrPort, uint16) (dataplane.Explanation, error) {
	return s.answer, nil
}

// In two of the cases, the program contradicts the service's lists, as it would after a faulty installation.
func TestExplainReportsFilterDecisionOfProgram(t *testing.T) {
	address, err := spec.ParseAddress("203.0.113.1:80")
	testutil.Must(t, err)
	service := spec.NewService(address)
	service.Deny, err = spec.ParsePrefixes("198.51.100.0/24")
	testutil.Must(t, err)
	forward := dataplane.Decision{Backend: spec.Endpoint{Addr: netip.MustParseAddr("192.0.2.1")}}
	admitted := dataplane.Explanation{Established: forward, SYN: forward}
	drop := dataplane.Decision{Drop: "denied"}
	denied := dataplane.Explanation{FilterDrop: "denied", Established: drop, SYN: drop}

	for _, test := range []struct {
		name, client   string
		answer         dataplane.Explanation
		expectedReason string
	}{
		{"listed and denied", "198.51.100.7:1", denied, "198.51.100.0/24, is in the deny list"},
		{"unlisted and admitted", "198.18.0.7:1", admitted, "the slot is settled"},
		{"listed but admitted", "198.51.100.7:1", admitted, "the slot is settled"},
		{"unlisted but denied", "198.18.0.7:1", denied, "is in the deny list"},
	} {
		source := fakeExplainSource{service: service, answer: test.answer}
		reporter := Reporter{State: source, Services: source, Explainer: source}
		actual, err := reporter.Explain(api.ExplainQuery{Client: netip.MustParseAddrPort(test.client)})
		testutil.Must(t, err)
		expected := test.answer.Established
		if actual.Drop != expected.Drop || actual.Backend != expected.Backend ||
			!strings.Contains(actual.Reason, test.expectedReason) {
			t.Errorf("%s: got %+v, expected %+v with the reason %q",
				test.name, actual.Decision, expected, test.expectedReason)
		}
	}
}
