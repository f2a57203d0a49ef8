package netstate

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/plan"
)

func TestPathMTUOnlyDecreasesUntilExpiry(t *testing.T) {
	unknownAddr := netip.MustParseAddr("198.51.100.2")
	cache := NewNextHopCache(nil, nil, nil)
	cache.NextHops[testBackend] = plan.NextHop{Source: testSource, MTU: 9000}

	for _, step := range []struct {
		name                     string
		source, backend          netip.Addr
		reportedMTU, expectedMTU int
	}{
		{"another host's tunnel source", unknownAddr, testBackend, 1500, 0},
		{"unknown backend", testSource, unknownAddr, 1500, 0},
		{"equal to the link MTU", testSource, testBackend, 9000, 0},
		{"below the link MTU", testSource, testBackend, 1500, 1500},
		{"above the path MTU", testSource, testBackend, 4000, 1500},
		{"below the IPv4 minimum", testSource, testBackend, 68, 576},
	} {
		cache.LearnPathMTU(step.source, step.backend, step.reportedMTU)
		if cache.PathMTUs[testBackend] != step.expectedMTU || cache.PathMTUs[unknownAddr] != 0 {
			t.Errorf("%s: path MTUs = %v, expected %d for %s", step.name, cache.PathMTUs, step.expectedMTU, testBackend)
		}
	}

	cache.ExpirePathMTUs(time.Now().Add(9 * time.Minute))
	if len(cache.PathMTUs) != 1 {
		t.Error("the path MTU expired within 9 minutes")
	}
	cache.ExpirePathMTUs(time.Now().Add(11 * time.Minute))
	if len(cache.PathMTUs)+len(cache.pathMTUExpiry) != 0 {
		t.Error("the path MTU did not expire within 11 minutes")
	}
}
