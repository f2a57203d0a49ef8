package plan_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A table assigns each slot (hash table entry) of a service to a backend, its owner. The config hash is
// a digest of the inputs of a table, and the fingerprint is a digest of the table itself.

func pickRandom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// buildRandomPlan draws from a small set of choices, so that many results differ in only one input.
func buildRandomPlan(random *rand.Rand) plan.Service {
	service := newService(pickRandom(random, spec.Hashes...))
	service.Slots = pickRandom(random, 61, 67)
	backends := make([]string, pickRandom(random, 2, 3))
	for i := range backends {
		backends[i] = pickRandom(random,
			"up", "up", "up", "failing", "cut", "drain", "weight0", "backup", "backup failing")
	}
	planned := buildPlan(service, strings.Join(backends, ","))
	first := &planned.Backends[0]
	last := &planned.Backends[len(backends)-1]
	switch random.IntN(6) {
	case 0:
		first.Weight *= 3
	case 1:
		first.Bucket, last.Bucket = last.Bucket, first.Bucket
	case 2:
		last.Address = spec.Endpoint{Addr: last.Address.Addr.Next()}
	case 3:
		if first.Serving {
			first.SlowStartPercent = pickRandom[uint8](random, 20, 70)
		}
	}
	return planned
}

func hasSameTable(a, b plan.Service) bool {
	return slices.Equal(a.Owners, b.Owners) && a.SlowStartOffset == b.SlowStartOffset
}

func TestEqualConfigHashesImplyEqualTables(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 5))
	planByConfigHash := map[uint64]plan.Service{}
	comparisonCount := 0
	for range 10_000 {
		current := mustBuildTable(t, buildRandomPlan(random))
		earlier, found := planByConfigHash[current.ConfigHash()]
		planByConfigHash[current.ConfigHash()] = current
		if !found {
			continue
		}
		comparisonCount++
		if !hasSameTable(current, earlier) || calculateFingerprint(current) != calculateFingerprint(earlier) {
			t.Fatalf("two plans have the same config hash but different tables:\n%+v\n%+v", current, earlier)
		}
	}
	if comparisonCount < 1000 {
		t.Errorf("only %d config hashes repeated, expected at least 1000", comparisonCount)
	}
}

func TestConfigHashCoversTheInputsOfSlotStates(t *testing.T) {
	for name, test := range map[string]struct {
		edit         func(*plan.Service)
		expectChange bool
	}{
		"affinity":     {func(s *plan.Service) { s.Affinity = spec.ByClient }, true},
		"tracking":     {func(s *plan.Service) { s.Tracking = spec.Always }, true},
		"idle timeout": {func(s *plan.Service) { s.IdleTimeout *= 2 }, true},
		"cut":          {func(s *plan.Service) { s.Backends[1].Cut = true }, true},
		"name":         {func(s *plan.Service) { s.Name = "web" }, false},
		"mode":         {func(s *plan.Service) { s.Mode = spec.GUE }, false},
		"next hop":     {func(s *plan.Service) { s.Backends[0].NextHop.MAC[0]++ }, false},
	} {
		planned := buildPlan(newService(spec.Maglev), "up, failing")
		originalHash := planned.ConfigHash()
		test.edit(&planned)
		if changed := planned.ConfigHash() != originalHash; changed != test.expectChange {
			t.Errorf("%s: config hash changed is %t, expected %t", name, changed, test.expectChange)
		}
	}
}

func TestBuildTablesYieldsEveryServiceInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 5))
	services := make([]plan.Service, 1000)
	for i := range services {
		services[i] = buildRandomPlan(random)
		services[i].Address.Ports.First = uint16(i)
	}
	shouldSkip := func(service plan.Service) bool { return service.Address.Ports.First%7 == 0 }
	yieldedCount := 0
	for actual, err := range plan.BuildTables(services, shouldSkip) {
		expected := services[yieldedCount]
		yieldedCount++
		if !shouldSkip(expected) {
			expected = mustBuildTable(t, expected)
		}
		if err != nil || actual.Address != expected.Address || !hasSameTable(actual, expected) {
			t.Fatalf("got %+v with error %v, expected %+v", actual, err, expected)
		}
	}
	if yieldedCount != len(services) {
		t.Errorf("got %d services, expected %d", yieldedCount, len(services))
	}
}

func TestBuildTablesSharesEqualTablesAndAllowsEarlyExit(t *testing.T) {
	valid := buildPlan(newService(spec.Maglev), "up, up")
	invalid := valid
	invalid.Slots = 100 // Maglev requires a prime.
	skipNone := func(plan.Service) bool { return false }
	var tables [][]uint16
	for service, err := range plan.BuildTables([]plan.Service{valid, valid, invalid, valid}, skipNone) {
		if err != nil {
			break
		}
		tables = append(tables, service.Owners)
	}
	if len(tables) != 2 || &tables[0][0] != &tables[1][0] {
		t.Errorf("got %d tables before the error, expected 2 that share their memory", len(tables))
	}
}
