package plan_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

var (
	vipIPv4   = netip.MustParseAddr("203.0.113.1")
	vipIPv6   = netip.MustParseAddr("2001:db8::1")
	onLinkHop = plan.NextHop{Interface: 1, MTU: 1500, OnLink: true}
)

// newBackendAddr returns a distinct address for each number. Every third address is IPv6.
func newBackendAddr(number int) netip.Addr {
	if number%3 == 2 {
		return netip.MustParseAddr(fmt.Sprintf("2001:db8:b::%x", number))
	}
	return netip.AddrFrom4([4]byte{10, 0, byte(number >> 8), byte(number)})
}

// newService returns a service in which the backend at newBackendAddr(i) has weights[i].
func newService(hash spec.Hash, weights ...int) spec.Service {
	service := spec.NewService(spec.Address{VIP: vipIPv4, Ports: spec.SinglePort(80), Protocol: spec.TCP})
	for i, weight := range weights {
		backend := spec.Backend{Address: spec.Endpoint{Addr: newBackendAddr(i)}, Weight: weight}
		service.Backends = append(service.Backends, backend)
	}
	spec.SortBackends(service.Backends)
	return service.Patched(spec.Patch{Hash: &hash})
}

// buildPlan plans service with one backend for each comma-separated item of backendList. An item is
// "up", or any combination of "backup", "drain", "weight0", "failing", "cut" and "unreachable".
// A "failing" backend fails its health check, a "cut" backend also loses its existing connections,
// and an "unreachable" backend has no next hop.
func buildPlan(service spec.Service, backendList string) plan.Service {
	network := plan.NewObservations()
	health := map[spec.Endpoint]plan.BackendHealth{}
	service.Backends = nil
	for i, item := range strings.Split(backendList, ",") {
		hasWord := func(word string) bool { return slices.Contains(strings.Fields(item), word) }
		endpoint := spec.Endpoint{Addr: netip.AddrFrom4([4]byte{10, 0, 0, byte(i + 1)})}
		backend := spec.Backend{Address: endpoint, Backup: hasWord("backup"), Drain: hasWord("drain")}
		if !hasWord("weight0") {
			backend.Weight = 1
		}
		if !hasWord("unreachable") {
			network.NextHops[endpoint.Addr] = onLinkHop
		}
		health[endpoint] = plan.BackendHealth{
			Failing: hasWord("failing") || hasWord("cut"),
			Cut:     hasWord("cut"),
		}
		service.Backends = append(service.Backends, backend)
	}
	// The empty patch assigns the jump hash buckets.
	return plan.BuildServicePlan(service.Patched(spec.Patch{}), network, health)
}

func mustBuildTable(t *testing.T, service plan.Service) plan.Service {
	t.Helper()
	service, err := service.WithTable()
	testutil.Must(t, err)
	return service
}

// countOwnedSlots returns the number of hash table entries assigned to the backend at backendIndex.
func countOwnedSlots(service plan.Service, backendIndex int) int {
	count := 0
	for _, owner := range service.Owners {
		if int(owner) == backendIndex+1 {
			count++
		}
	}
	return count
}

// calculateFingerprint returns the digest that the hash table of service has without slow start.
func calculateFingerprint(service plan.Service) uint64 {
	sum := service.SlowStartOffset
	for slot := range service.Owners {
		sum += plan.HashBackend(service.SlotOwner(slot)).FingerprintTerm(slot)
	}
	return sum
}

func forEachHash(t *testing.T, test func(*testing.T, spec.Hash)) {
	for _, hash := range spec.Hashes {
		t.Run(string(hash), func(t *testing.T) { test(t, hash) })
	}
}
