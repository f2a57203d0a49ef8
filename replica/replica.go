// Package replica places the copies of a key. It provides preference lists that are spread over zones, substitutes for
// nodes that are down, and quorums.
//
// Choose it over a ring's or a rendezvous table's own AppendReplicas when nodes
// share failure domains, or when writes must continue during an outage.
package replica

import (
	"slices"
	"sync"

	"github.com/lbctl/lbctl/consistent"
)

// A Placement gives each key a preference list of distinct nodes. It takes the
// key's best node of every zone, in the key's order of preference, then the second
// best of every zone, and so on until the list is full. Nodes with no zone count
// as one zone. A Placement is immutable and safe for concurrent use.
type Placement struct {
	ranker     consistent.Ranker
	zoneByNode []int
	zoneCount  int
	// homeQuotas describes the preference lists when no node is down. Their members are a key's home nodes.
	homeQuotas zoneQuotas
}

// New returns a placement with n replicas per key. ranker is a ring or a rendezvous table that was built from nodes.
func New(nodes []consistent.Node, ranker consistent.Ranker, n int) (*Placement, error) {
	weights, err := consistent.RankedWeights(nodes, ranker)
	if err != nil {
		return nil, err
	}
	if err := consistent.ValidateReplicas(n, ranker.Live()); err != nil {
		return nil, err
	}
	p := &Placement{ranker: ranker, zoneByNode: make([]int, len(nodes))}
	zoneIndexes := make(map[string]int)
	for i, node := range nodes {
		if _, ok := zoneIndexes[node.Zone]; !ok {
			zoneIndexes[node.Zone] = len(zoneIndexes)
		}
		p.zoneByNode[i] = zoneIndexes[node.Zone]
	}
	p.zoneCount = len(zoneIndexes)
	p.homeQuotas = p.newZoneQuotas(weights, n)
	return p, nil
}

// Append appends the indexes of the nodes in key's preference list to dst. The
// first is the key's owner. It does not allocate if dst has enough capacity.
func (p *Placement) Append(dst []int, key consistent.Key) []int {
	buffers := lookupBufferPool.Get().(*lookupBuffers)
	buffers.homes = p.selectNodes(buffers.homes, buffers, &p.homeQuotas, key)
	for _, selected := range buffers.homes {
		dst = append(dst, selected.node)
	}
	lookupBufferPool.Put(buffers)
	return dst
}

// zoneQuotas describes how a preference list is divided among the zones of a set of nodes. In each of fullRounds
// rounds, every zone that has a node left contributes one. Then extraZones of the zones with a node left, in the key's
// order of preference, each contribute one more.
type zoneQuotas struct {
	// weights is positive for the nodes in the set.
	weights consistent.Weights
	// nodeCounts holds the number of those nodes in each zone.
	nodeCounts []int
	listLength int
	fullRounds int
	extraZones int
}

func (p *Placement) newZoneQuotas(weights consistent.Weights, n int) zoneQuotas {
	live, _ := weights.Live()
	quotas := zoneQuotas{weights: weights, nodeCounts: make([]int, p.zoneCount), listLength: min(n, live)}
	nodeCountByRound := make([]int, live)
	for node, weight := range weights {
		if weight > 0 {
			zoneSize := &quotas.nodeCounts[p.zoneByNode[node]]
			nodeCountByRound[*zoneSize]++
			*zoneSize++
		}
	}
	quotas.extraZones = quotas.listLength
	for quotas.extraZones > nodeCountByRound[quotas.fullRounds] {
		quotas.extraZones -= nodeCountByRound[quotas.fullRounds]
		quotas.fullRounds++
	}
	return quotas
}

// A selectedNode is a member of a preference list. Its round counts the higher-ranked nodes of the same zone.
type selectedNode struct{ node, round int }

// lookupBuffers holds the memory that lookups reuse.
type lookupBuffers struct {
	// ranked holds node indexes in a key's order of preference.
	ranked []int
	// selectedByZone counts the selected nodes of each zone. It is all zeros between lookups.
	selectedByZone []int
	// homes holds a key's preference list over all nodes, and live its list over the nodes that are up.
	homes, live []selectedNode
}

var lookupBufferPool = sync.Pool{New: func() any { return new(lookupBuffers) }}

// selectNodes returns key's preference list among the nodes that have a positive weight in quotas. It overwrites list.
func (p *Placement) selectNodes(
	list []selectedNode, buffers *lookupBuffers, quotas *zoneQuotas, key consistent.Key,
) []selectedNode {
	if len(buffers.selectedByZone) < p.zoneCount {
		buffers.selectedByZone = make([]int, p.zoneCount)
	}
	list = list[:0]
	extraZones := quotas.extraZones
	checkedCount := 0
	rankedCount := quotas.listLength
	for ; len(list) < quotas.listLength; rankedCount = min(3*rankedCount, p.ranker.Live()) {
		// rankedCount is within range, so AppendReplicas cannot fail.
		buffers.ranked, _ = p.ranker.AppendReplicas(buffers.ranked[:0], key, rankedCount)
		for _, node := range buffers.ranked[checkedCount:] {
			selectedCount := &buffers.selectedByZone[p.zoneByNode[node]]
			if quotas.weights[node] == 0 || *selectedCount > quotas.fullRounds ||
				*selectedCount == quotas.fullRounds && extraZones == 0 {
				continue
			}
			if *selectedCount == quotas.fullRounds {
				extraZones--
			}
			list = append(list, selectedNode{node, *selectedCount})
			*selectedCount++
		}
		checkedCount = rankedCount
	}
	for _, selected := range list {
		buffers.selectedByZone[p.zoneByNode[selected.node]] = 0
	}
	slices.SortStableFunc(list, func(a, b selectedNode) int { return a.round - b.round })
	return list
}
