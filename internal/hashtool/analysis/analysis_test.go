package analysis

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

func ignoreProgress(string) {}

func newTestConfig(nodes []consistent.Node, keys KeySource, algorithmNames ...string) Config {
	config := Config{Nodes: nodes, Keys: keys, ReportProgress: ignoreProgress}
	for _, name := range algorithmNames {
		config.Algorithms = append(config.Algorithms, hashtest.Must(algorithm.Parse(name)))
	}
	return config
}

func expectNear(t *testing.T, name string, actual, expected, tolerance float64) {
	t.Helper()
	if math.IsNaN(actual) || math.Abs(actual-expected) > tolerance {
		t.Errorf("%s = %.4f, expected %.4f ± %g", name, actual, expected, tolerance)
	}
}

func TestResultsMatchTheory(t *testing.T) {
	const (
		nodeCount = 10
		keyCount  = 100_000
	)
	nodes := hashtest.NewRandomPool(0, nodeCount, 1)
	config := newTestConfig(nodes, GenerateKeys(keyCount), "modulo", "rendezvous", "ring:1", "jump", "maglev")
	report := hashtest.Must(Run(config))
	modulo := report.Results[0]
	rendezvous := report.Results[1]
	onePointRing := report.Results[2]
	jump := report.Results[3]
	maglev := report.Results[4]

	t.Run("balance", func(t *testing.T) {
		expectNear(t, "random deviation", report.RandomDeviation, math.Sqrt((nodeCount-1.0)/keyCount), 1e-9)
		expectNear(t, "rendezvous deviation", rendezvous.Balance.Deviation, report.RandomDeviation, 0.006)
	})
	t.Run("monotonicity", func(t *testing.T) {
		// Under modulo, 1 key in 10 was on the removed node, and 1 in 10 keeps its owner.
		expectNear(t, "modulo RemoveOtherNode", modulo.Monotonicity.RemoveOtherNode, 0.8, 0.01)
		if rendezvous.Monotonicity != (Monotonicity{}) {
			t.Errorf("rendezvous = %+v, expected all zeros", rendezvous.Monotonicity)
		}
		if jump.Monotonicity.AddNode != 0 || jump.Monotonicity.RemoveOtherNode < 0.2 {
			t.Errorf("jump = %+v, expected AddNode 0 and RemoveOtherNode at least 0.2", jump.Monotonicity)
		}
	})
	t.Run("smoothness", func(t *testing.T) {
		// When the 18th node is added, modulo moves 17/18 of the keys, and the minimum is 1/18.
		expectNear(t, "modulo WorstStep", modulo.Smoothness.WorstStep, 17, 0.2)
		expectNear(t, "rendezvous Grow", rendezvous.Smoothness.Grow, 1, 0.02)
		expectNear(t, "jump Shrink", jump.Smoothness.Shrink, 1, 0.02)
	})
	t.Run("spread and load", func(t *testing.T) {
		expectNear(t, "rendezvous mean load", rendezvous.Load.Mean, rendezvous.Spread.Mean, 1e-9)
		if minimum := 1.5 * rendezvous.Spread.Mean; modulo.Spread.Mean < minimum {
			t.Errorf("modulo mean spread = %.2f, expected at least %.2f", modulo.Spread.Mean, minimum)
		}
		if maximum := 1 + report.MaxMissingNodes; rendezvous.Spread.Max > maximum {
			t.Errorf("rendezvous peak spread = %d, expected at most %d", rendezvous.Spread.Max, maximum)
		}
	})
	t.Run("failure", func(t *testing.T) {
		expectNear(t, "rendezvous LargestShare", rendezvous.Failure.LargestShare, 1.0/(nodeCount-1), 0.01)
		expectNear(t, "ring:1 LargestShare", onePointRing.Failure.LargestShare, 1, 0)
	})
	t.Run("cache", func(t *testing.T) {
		baseline := modulo.Cache.Before
		if modulo.Cache.JustAfter > baseline-0.15 || modulo.Cache.Later < baseline-0.03 {
			t.Errorf("modulo = %+v, expected a drop of at least 0.15, then recovery to within 0.03", modulo.Cache)
		}
		if rendezvous.Cache.JustAfter < baseline-0.06 {
			t.Errorf("rendezvous = %+v, expected a drop of at most 0.06 from %.2f", rendezvous.Cache, baseline)
		}
	})
	t.Run("memory", func(t *testing.T) {
		// The default Maglev table has 65,537 slots of 2 bytes.
		expectNear(t, "maglev MemoryBytes", float64(maglev.Cost.MemoryBytes), 2*65537, 20_000)
	})
	t.Run("failure map", func(t *testing.T) {
		failureMap := hashtest.Must(BuildFailureMap(config, hashtest.Must(algorithm.Parse("ring:1"))))
		expected := onePointRing.Failure.Heirs[0].Node
		for _, key := range failureMap.MovedKeys {
			if actual := report.NodeNames[key.NewOwner]; actual != expected {
				t.Fatalf("key at position %.4f moves to %s, expected %s", key.Position, actual, expected)
			}
		}
		actualShare := float64(failureMap.Failure.KeyCount) / failoverSampleCount
		expectedShare := onePointRing.Balance.Loads[failureMap.FailedIndex] / nodeCount
		expectNear(t, "failed node's share of the key space", actualShare, expectedShare, 0.005)
	})
}

func TestBalanceIsRelativeToWeight(t *testing.T) {
	// The fair shares are 25 and 75 keys, so the loads are 2 and 2/3.
	balance := newBalance(hashtest.NewWeightedNodes(1, 3), []int{50, 50})
	expectNear(t, "PeakToMean", balance.PeakToMean, 2, 1e-9)
	expectNear(t, "Deviation", balance.Deviation, math.Sqrt((1+1.0/9)/2), 1e-9)
}

func TestDuplicateKeysAreCountedButSampledOnce(t *testing.T) {
	visitKeysTwice := func(visit func(key []byte) error) error {
		if err := GenerateKeys(10_000)(visit); err != nil {
			return err
		}
		return GenerateKeys(10_000)(visit)
	}
	config := newTestConfig(hashtest.NewWeightedNodes(1, 0, 2), visitKeysTwice, "jump")
	var progressSteps []string
	config.ReportProgress = func(step string) { progressSteps = append(progressSteps, step) }
	report := hashtest.Must(Run(config))
	if report.KeyCount != 20_000 || report.SampleKeyCount != 10_000 {
		t.Errorf("%d keys and %d sample keys, expected 20000 and 10000", report.KeyCount, report.SampleKeyCount)
	}
	if len(report.NodeNames) != 2 {
		t.Errorf("nodes = %v, expected only the 2 with a weight above 0", report.NodeNames)
	}
	if expected := "20000 keys processed"; !slices.Contains(progressSteps, expected) {
		t.Errorf("progress steps = %q, expected %q among them", progressSteps, expected)
	}
}

func TestComparePoolsClassifiesNodes(t *testing.T) {
	oldNodes := []consistent.Node{
		{Name: "unchanged", Weight: 2}, {Name: "removed", Weight: 1}, {Name: "reweighted", Weight: 1},
	}
	newNodes := []consistent.Node{
		{Name: "added", Weight: 3}, {Name: "reweighted", Weight: 3}, {Name: "unchanged", Weight: 2},
	}
	rendezvous := hashtest.Must(algorithm.Parse("rendezvous"))
	difference := hashtest.Must(ComparePools(rendezvous, oldNodes, newNodes, GenerateKeys(1000), ignoreProgress))
	expectNear(t, "MinimumShare", difference.MinimumShare, 0.5, 1e-9)
	if difference.BetweenUnchangedCount != 0 {
		t.Errorf("BetweenUnchangedCount = %d, expected 0", difference.BetweenUnchangedCount)
	}

	netMovesByNode := map[string]int{}
	for _, move := range difference.Moves {
		netMovesByNode[move.To] += move.KeyCount
		netMovesByNode[move.From] -= move.KeyCount
	}
	var statuses []NodeStatus
	for _, node := range difference.Nodes {
		statuses = append(statuses, node.Status)
		if expected := netMovesByNode[node.Name]; node.NewKeyCount-node.OldKeyCount != expected {
			t.Errorf("node = %+v, expected its key count to change by %+d", node, expected)
		}
	}
	expectedStatuses := []NodeStatus{NodeUnchanged, NodeRemoved, NodeReweighted, NodeAdded}
	if !slices.Equal(statuses, expectedStatuses) {
		t.Errorf("statuses = %v, expected %v", statuses, expectedStatuses)
	}
}

func TestLRUCacheEvictsLeastRecentlyUsedKey(t *testing.T) {
	cache := newLRUCache(2)
	var hits strings.Builder
	for _, key := range "abacab" {
		if cache.accessKey(key) {
			hits.WriteRune(key)
		}
	}
	if expected := "aa"; hits.String() != expected {
		t.Errorf("hits = %q, expected %q", hits.String(), expected)
	}
}
