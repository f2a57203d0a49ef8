package replica_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
	"github.com/lbctl/lbctl/rendezvous"
	"github.com/lbctl/lbctl/replica"
	"github.com/lbctl/lbctl/ring"
)

// selectNaively selects n nodes that are not in down. Each is key's best node among the zones that have been selected
// least often.
func selectNaively(
	nodes []consistent.Node, ranker consistent.Ranker, key consistent.Key, n int, down []int,
) (list []int) {
	ranking := hashtest.Must(ranker.AppendReplicas(nil, key, ranker.Live()))
	remaining := slices.DeleteFunc(ranking, func(i int) bool { return slices.Contains(down, i) })
	countByZone := map[string]int{}
	for len(list) < n && len(remaining) > 0 {
		best := slices.MinFunc(remaining, func(a, b int) int {
			return countByZone[nodes[a].Zone] - countByZone[nodes[b].Zone]
		})
		countByZone[nodes[best].Zone]++
		list = append(list, best)
		remaining = slices.DeleteFunc(remaining, func(i int) bool { return i == best })
	}
	return list
}

type testPlacement struct {
	nodes        []consistent.Node
	ranker       consistent.Ranker
	replicaCount int
	placement    *replica.Placement
	down         []int
}

// newRandomPlacements returns count placements with uneven zones, in each of which 0% to 100% of the nodes are down.
func newRandomPlacements(count, maxNodes int) []testPlacement {
	rng := rand.New(rand.NewPCG(7, 8))
	placements := make([]testPlacement, count)
	for round := range placements {
		test := testPlacement{nodes: hashtest.NewNodes(1+rng.IntN(maxNodes), 1, 2, 1, 0, 1)}
		zoneCount := 1 + rng.IntN(6)
		quartersDown := rng.IntN(5)
		for i := range test.nodes {
			test.nodes[i].Zone = fmt.Sprint(min(rng.IntN(zoneCount), rng.IntN(zoneCount)))
			if rng.IntN(4) < quartersDown {
				test.down = append(test.down, i)
			}
		}
		if round%2 == 0 {
			test.ranker = hashtest.Must(ring.New(test.nodes, ring.Options{}))
		} else {
			test.ranker = hashtest.Must(rendezvous.New(test.nodes))
		}
		test.replicaCount = 1 + rng.IntN(min(7, test.ranker.Live()))
		test.placement = hashtest.Must(replica.New(test.nodes, test.ranker, test.replicaCount))
		placements[round] = test
	}
	return placements
}

func TestListsMatchNaive(t *testing.T) {
	for _, test := range newRandomPlacements(300, 40) {
		for _, key := range hashtest.NewKeys(50) {
			expected := selectNaively(test.nodes, test.ranker, key, test.replicaCount, nil)
			if actual := test.placement.Append(nil, key); !slices.Equal(actual, expected) {
				t.Fatalf("%v, key %#x: list = %v, expected %v", test.nodes, key, actual, expected)
			}
		}
	}
}

func TestSubstitutesAreTheNodesThatWouldJoinTheList(t *testing.T) {
	for _, test := range newRandomPlacements(300, 40) {
		outage := hashtest.Must(test.placement.Outage(test.down...))
		for _, key := range hashtest.NewKeys(50) {
			actual := outage.Append(nil, key)
			list := test.placement.Append(nil, key)
			var storingNodes []int
			var reach replica.Reach
			for _, entry := range actual {
				storingNodes = append(storingNodes, entry.Node)
				homeIndex := slices.Index(list, entry.Home)
				if homeIndex < 0 || entry.StandsIn() != slices.Contains(test.down, entry.Home) {
					t.Fatalf("%v with %v down: unexpected replicas %v",
						test.placement.Append(nil, key), test.down, actual)
				}
				// Each home node must appear once, in the list's order.
				list = list[homeIndex+1:]
				if entry.StandsIn() {
					reach.StandIns++
				} else {
					reach.Homes++
				}
			}
			expected := selectNaively(test.nodes, test.ranker, key, test.replicaCount, test.down)
			slices.Sort(storingNodes)
			slices.Sort(expected)
			if !slices.Equal(storingNodes, expected) || outage.Reach(key) != reach {
				t.Fatalf("%v with %v down: replicas = %v, reach = %v, expected the nodes %v",
					test.nodes, test.down, actual, outage.Reach(key), expected)
			}
		}
	}
}

func TestSubstituteFromTheSameZoneIsPreferred(t *testing.T) {
	nodes := newZonedNodes(12, 3)
	// All of zone 0 is down. Its replicas must not take the substitute that node 1 has in its own zone.
	placement := hashtest.Must(replica.New(nodes, hashtest.Must(rendezvous.New(nodes)), 3))
	outage := hashtest.Must(placement.Outage(0, 3, 6, 9, 1))
	for _, key := range hashtest.NewKeys(500) {
		for _, entry := range outage.Append(nil, key) {
			if entry.Home == 1 && nodes[entry.Node].Zone != nodes[1].Zone {
				t.Fatalf("key %#x: %v substitutes for %v, expected a node of the same zone",
					key, nodes[entry.Node], nodes[1])
			}
		}
	}
}

func TestWorstReachIsThatOfTheWorstKey(t *testing.T) {
	for _, test := range newRandomPlacements(100, 7) {
		outage := hashtest.Must(test.placement.Outage(test.down...))
		worst := outage.Reach(0)
		for _, key := range hashtest.NewKeys(2000) {
			if reach := outage.Reach(key); reach.Homes < worst.Homes {
				worst = reach
			}
		}
		if actual := outage.WorstReach(); actual != worst {
			t.Errorf("%d of %v with %v down: worst reach = %v, expected %v",
				test.replicaCount, test.nodes, test.down, actual, worst)
		}
	}
}

func newZonedNodes(n, zoneCount int) []consistent.Node {
	nodes := hashtest.NewNodes(n, 1)
	for i := range nodes {
		nodes[i].Zone = fmt.Sprint("zone-", i%zoneCount)
	}
	return nodes
}

// A lastReplicaPicker maps each key to the last node of its five-node preference list.
type lastReplicaPicker struct{ *replica.Placement }

func (p lastReplicaPicker) Lookup(key consistent.Key) int {
	var buffer [5]int
	return p.Append(buffer[:0], key)[4]
}

func TestListsArePinnedAndDoNotAllocate(t *testing.T) {
	nodes := newZonedNodes(30, 3)
	p := hashtest.Must(replica.New(nodes, hashtest.Must(ring.New(nodes, ring.Options{})), 5))
	hashtest.ExpectMappingDigest(t, lastReplicaPicker{p}, 0x44361788504b980b)
	outage := hashtest.Must(p.Outage(0, 1, 2, 3, 4, 5))
	hashtest.ExpectNoAllocations(t, func(key consistent.Key) {
		var buffer [5]replica.Replica
		lastReplicaPicker{p}.Lookup(key)
		outage.Append(buffer[:0], key)
		outage.Reach(key)
	})
}

func TestBadInputIsRefused(t *testing.T) {
	nodes := newZonedNodes(4, 2)
	table := hashtest.Must(hashtest.Must(rendezvous.New(nodes)).Without(0))
	for _, test := range []struct {
		nodes    []consistent.Node
		n        int
		expected error
	}{
		{nodes, 0, consistent.ErrReplicas},
		{nodes, 4, consistent.ErrReplicas},
		{nil, 1, consistent.ErrNoNodes},
		{nodes[:3], 1, consistent.ErrIndex},
		{hashtest.NewNodes(4, 1, 0), 1, consistent.ErrIndex},
	} {
		if _, err := replica.New(test.nodes, table, test.n); !errors.Is(err, test.expected) {
			t.Errorf("%d of %v: error = %v, expected %v", test.n, test.nodes, err, test.expected)
		}
	}
	if _, err := hashtest.Must(replica.New(nodes, table, 3)).Outage(4); !errors.Is(err, consistent.ErrIndex) {
		t.Errorf("node 4 of 4 down: error = %v, expected ErrIndex", err)
	}
}
