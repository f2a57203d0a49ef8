package plan_test

import (
	"crypto/sha256"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/spec/spectest"
	"github.com/lbctl/lbctl/internal/testutil"
)

// Each flow hashes to one slot of its service's hash table, and the slot's owner is the backend that receives it.

// mustListOwners returns the owner of each slot while the backends in unreachable have no next hop.
func mustListOwners(t *testing.T, service spec.Service, unreachable ...netip.Addr) []netip.Addr {
	t.Helper()
	network := plan.NewObservations()
	for _, addr := range service.BackendAddresses() {
		if !slices.Contains(unreachable, addr) {
			network.NextHops[addr] = onLinkHop
		}
	}
	planned := mustBuildTable(t, plan.BuildServicePlan(service, network, nil))
	owners := make([]netip.Addr, service.Slots)
	for slot := range owners {
		owners[slot] = planned.SlotOwner(slot).Addr
	}
	return owners
}

// drainBackends returns a copy of service in which exactly the backends at addrs are draining.
func drainBackends(service spec.Service, addrs ...netip.Addr) spec.Service {
	service.Backends = slices.Clone(service.Backends)
	for i, backend := range service.Backends {
		service.Backends[i].Drain = slices.Contains(addrs, backend.Address.Addr)
	}
	return service
}

func removeBackends(service spec.Service, addrs ...netip.Addr) spec.Service {
	return service.Remove(spectest.EndpointsFromAddrs(addrs))
}

// expectMinimalDisruption checks that every slot that the backend at the address excluded owned has a new owner,
// and that no other slot moved.
func expectMinimalDisruption(t *testing.T, before, after []netip.Addr, excluded netip.Addr) {
	t.Helper()
	if !slices.Contains(before, excluded) {
		t.Fatalf("%s owned no slots before the change", excluded)
	}
	for slot := range before {
		moved := before[slot] != after[slot]
		if moved != (before[slot] == excluded) || !after[slot].IsValid() {
			t.Fatalf("without %s, slot %d went from %s to %s", excluded, slot, before[slot], after[slot])
		}
	}
}

// Load balancers that run different versions must agree on every slot, so these digests must never change.
func TestTablesMatchGoldenDigests(t *testing.T) {
	expected := map[spec.Hash][2]string{
		spec.Maglev:     {"99198cc7c9a4e804", "8f0073f31c64d30f"},
		spec.Jump:       {"28b5d70ee0969507", "3a7e16bc8f76a353"},
		spec.Ring:       {"2c7ba1abe8824fd8", "a4028973b0854b2f"},
		spec.Rendezvous: {"4c1cfcdcd183db1a", "a930b7ba20fb5091"},
	}
	forEachHash(t, func(t *testing.T, hash spec.Hash) {
		equalWeights := newService(hash, 1, 1, 1, 1, 1)
		mixed := newService(hash, 1, 2, 3, 0, 10, 1, 5, 1)
		mixed = removeBackends(mixed, newBackendAddr(1))
		mixed = drainBackends(mixed, newBackendAddr(2))
		tables := [][]netip.Addr{mustListOwners(t, equalWeights), mustListOwners(t, mixed, newBackendAddr(5))}
		var actual [2]string
		for i, table := range tables {
			actual[i] = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, table)))
		}
		if actual != expected[hash] {
			t.Errorf("got digests %q, expected %q", actual, expected[hash])
		}
	})
}

func TestTableIgnoresBackendOrderWeightScaleAndServiceIdentity(t *testing.T) {
	forEachHash(t, func(t *testing.T, hash spec.Hash) {
		service := newService(hash, 1, 10, 3, 3, 7, 1)
		reversed := service
		reversed.Backends = slices.Clone(service.Backends)
		slices.Reverse(reversed.Backends)
		otherService := service
		otherService.Name = "web"
		otherService.Mode = spec.IPIP
		otherService.Address.VIP = vipIPv6
		variants := map[string]spec.Service{
			"order of the backends":       reversed,
			"name, mode or VIP":           otherService,
			"common scale of the weights": newService(hash, 6553, 65530, 19659, 19659, 45871, 6553),
		}
		for _, unreachable := range [][]netip.Addr{nil, {newBackendAddr(1), newBackendAddr(2)}} {
			expected := mustListOwners(t, service, unreachable...)
			for name, variant := range variants {
				if !slices.Equal(mustListOwners(t, variant, unreachable...), expected) {
					t.Errorf("with %s unreachable, the table depends on the %s", unreachable, name)
				}
			}
		}
	})
}

func TestSlotSharesFollowWeights(t *testing.T) {
	weights := []int{1, 2, 0, 3, 4}
	const totalWeight = 10
	tolerances := map[spec.Hash]float64{spec.Maglev: 0.0101, spec.Jump: 0.05, spec.Rendezvous: 0.05, spec.Ring: 0.2}
	forEachHash(t, func(t *testing.T, hash spec.Hash) {
		shares := map[netip.Addr]float64{}
		for _, owner := range mustListOwners(t, newService(hash, weights...)) {
			shares[owner] += 1.0 / spec.DefaultSlots
		}
		for i, weight := range weights {
			actual := shares[newBackendAddr(i)]
			expected := float64(weight) / totalWeight
			if math.Abs(actual-expected) > tolerances[hash]*expected {
				t.Errorf("weight %d: got share %.4f, expected %.4f", weight, actual, expected)
			}
		}
	})
}

func TestDrainOrFailureMovesNoOtherSlot(t *testing.T) {
	forEachHash(t, func(t *testing.T, hash spec.Hash) {
		service := newService(hash, 1, 2, 3, 1, 5, 1, 1)
		before := mustListOwners(t, service)
		for _, addr := range service.BackendAddresses() {
			afterDrain := mustListOwners(t, drainBackends(service, addr))
			expectMinimalDisruption(t, before, afterDrain, addr)
			if afterFailure := mustListOwners(t, service, addr); !slices.Equal(afterFailure, afterDrain) {
				t.Errorf("the table with %s unreachable differs from the table with it draining", addr)
			}
		}
	})
}

func TestSecondDrainMovesNoOtherSlot(t *testing.T) {
	forEachHash(t, func(t *testing.T, hash spec.Hash) {
		service := newService(hash, 1, 2, 3, 1, 5, 1, 1)
		first := newBackendAddr(4)
		before := mustListOwners(t, drainBackends(service, first))
		for _, second := range removeBackends(service, first).BackendAddresses() {
			expectMinimalDisruption(t, before, mustListOwners(t, drainBackends(service, first, second)), second)
		}
	})
}

func TestRemovalWithJumpHashMovesNoOtherSlot(t *testing.T) {
	for name, weights := range map[string][]int{"equal": {1, 1, 1, 1, 1, 1, 1}, "weighted": {1, 2, 3, 1, 5, 1, 1}} {
		t.Run(name, func(t *testing.T) {
			// Starting from each backend, remove them in cyclic order until one is left.
			for start := range weights {
				service := newService(spec.Jump, weights...)
				before := mustListOwners(t, service)
				for offset := range len(weights) - 1 {
					removed := newBackendAddr((start + offset) % len(weights))
					service = removeBackends(service, removed)
					after := mustListOwners(t, service)
					expectMinimalDisruption(t, before, after, removed)
					before = after
				}
			}
		})
	}
}

func TestAddingAnInactiveBackupMovesNoSlot(t *testing.T) {
	forEachHash(t, func(t *testing.T, hash spec.Hash) {
		service := newService(hash)
		service.Slots = 1021
		before := mustBuildTable(t, buildPlan(service, "up, up"))
		after := mustBuildTable(t, buildPlan(service, "up, up, backup"))
		if !slices.Equal(before.Owners, after.Owners) {
			t.Error("adding a backup changed the table")
		}
	})
}

func TestTableWithoutUsableBackends(t *testing.T) {
	forEachHash(t, func(t *testing.T, hash spec.Hash) {
		service := newService(hash, 1, 1, 1)
		addrs := service.BackendAddresses()
		for name, variant := range map[string]spec.Service{
			"no backends":   removeBackends(service, addrs...),
			"all draining":  drainBackends(service, addrs...),
			"all weights 0": newService(hash, 0, 0),
		} {
			if slices.ContainsFunc(mustListOwners(t, variant), netip.Addr.IsValid) {
				t.Errorf("%s: a slot has an owner", name)
			}
		}
		// The service fails open when every backend that is not draining is unreachable.
		firstDraining := drainBackends(service, addrs[0])
		if !slices.Equal(mustListOwners(t, firstDraining, addrs[1:]...), mustListOwners(t, firstDraining)) {
			t.Error("the table with all backends unreachable differs from the table with all reachable")
		}
	})
}

func TestEverySlotHasAnOwnerAtTheSizeLimits(t *testing.T) {
	forEachHash(t, func(t *testing.T, hash spec.Hash) {
		largest := newService(hash, slices.Repeat([]int{1, spec.MaxWeight}, spec.MaxBackends/2)...)
		largest.Slots = 4099
		smallest := removeBackends(largest, largest.BackendAddresses()[1:spec.MaxBackends-1]...)
		smallest.Slots = 2
		oneServing := drainBackends(smallest, smallest.Backends[1].Address.Addr)
		for _, service := range []spec.Service{largest, smallest, oneServing} {
			testutil.Must(t, service.Validate())
			if slices.Contains(mustListOwners(t, service), netip.Addr{}) {
				t.Errorf("with %d backends and %d slots, a slot has no owner", len(service.Backends), service.Slots)
			}
		}
	})
}
