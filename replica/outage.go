package replica

import (
	"errors"
	"slices"

	"github.com/lbctl/lbctl/consistent"
)

// A Replica is the location of one copy of a key during an outage.
type Replica struct {
	// Node is the index of the node that stores the copy.
	Node int
	// Home is the index of the node in the key's preference list that stores the copy when it is up. If that is not
	// Node, then Node is a substitute, which keeps the copy until Home recovers (hinted handoff).
	Home int
}

// StandsIn reports whether Node is a substitute for Home.
func (r Replica) StandsIn() bool { return r.Node != r.Home }

// An Outage is a placement with some nodes down. It is immutable and safe for concurrent use.
type Outage struct {
	placement *Placement
	// liveQuotas describes the preference lists over the nodes that are up.
	liveQuotas zoneQuotas
}

// Outage returns the placement during a failure of some nodes. The parameter down holds their indexes, and may list no
// node or every node.
func (p *Placement) Outage(down ...int) (*Outage, error) {
	weights, err := p.homeQuotas.weights.Without(down...)
	if errors.Is(err, consistent.ErrNoNodes) {
		noNodes := zoneQuotas{
			weights:    make(consistent.Weights, len(p.zoneByNode)),
			nodeCounts: make([]int, p.zoneCount),
		}
		return &Outage{p, noNodes}, nil
	}
	if err != nil {
		return nil, err
	}
	return &Outage{p, p.newZoneQuotas(weights, p.homeQuotas.listLength)}, nil
}

// Append appends key's preference list to dst, with a substitute for each node that is down. The substitutes are the
// nodes that would join the list if the down nodes were removed, so the list stays spread over zones. If too few nodes
// are up, the list is shorter. It does not allocate if dst has enough capacity.
func (o *Outage) Append(dst []Replica, key consistent.Key) []Replica {
	p := o.placement
	buffers := lookupBufferPool.Get().(*lookupBuffers)
	buffers.homes = p.selectNodes(buffers.homes, buffers, &p.homeQuotas, key)
	start := len(dst)
	for _, home := range buffers.homes {
		dst = append(dst, Replica{Node: home.node, Home: home.node})
	}
	if slices.ContainsFunc(buffers.homes, o.isDown) {
		buffers.live = p.selectNodes(buffers.live, buffers, &o.liveQuotas, key)
		substitutes := slices.DeleteFunc(buffers.live, func(selected selectedNode) bool {
			isSameNode := func(home selectedNode) bool { return home.node == selected.node }
			return slices.ContainsFunc(buffers.homes, isSameNode)
		})
		dst = dst[:start+len(o.assignSubstitutes(dst[start:], substitutes))]
	}
	lookupBufferPool.Put(buffers)
	return dst
}

// assignSubstitutes moves the replicas on down nodes to substitutes, and drops those for which no substitute is left. A
// substitute in the home node's zone is preferred, so that the handoff stays within that zone.
func (o *Outage) assignSubstitutes(list []Replica, substitutes []selectedNode) []Replica {
	zoneByNode := o.placement.zoneByNode
	isOnDownNode := func(r Replica) bool { return o.liveQuotas.weights[r.Node] == 0 }
	for _, anyZone := range [...]bool{false, true} {
		for i, r := range list {
			if !isOnDownNode(r) {
				continue
			}
			j := slices.IndexFunc(substitutes, func(selected selectedNode) bool {
				return anyZone || zoneByNode[selected.node] == zoneByNode[r.Home]
			})
			if j >= 0 {
				list[i].Node = substitutes[j].node
				substitutes = slices.Delete(substitutes, j, j+1)
			}
		}
	}
	return slices.DeleteFunc(list, isOnDownNode)
}

func (o *Outage) isDown(selected selectedNode) bool { return o.liveQuotas.weights[selected.node] == 0 }

// Reach returns how many of key's replicas can be reached.
func (o *Outage) Reach(key consistent.Key) Reach {
	buffers := lookupBufferPool.Get().(*lookupBuffers)
	buffers.homes = o.placement.selectNodes(buffers.homes, buffers, &o.placement.homeQuotas, key)
	liveHomeCount := len(slices.DeleteFunc(buffers.homes, o.isDown))
	lookupBufferPool.Put(buffers)
	return Reach{Homes: liveHomeCount, StandIns: o.liveQuotas.listLength - liveHomeCount}
}

// WorstReach returns the result of [Outage.Reach] for a preference list that holds as many down nodes as the zones
// allow. It is a lower bound for every key, although on a ring with few points no key may have such a list.
func (o *Outage) WorstReach() Reach {
	quotas := &o.placement.homeQuotas
	liveHomeCount := quotas.listLength
	extraZones := quotas.extraZones
	for zone, nodeCount := range quotas.nodeCounts {
		downCount := nodeCount - o.liveQuotas.nodeCounts[zone]
		liveHomeCount -= min(downCount, quotas.fullRounds)
		if downCount > quotas.fullRounds && extraZones > 0 {
			liveHomeCount--
			extraZones--
		}
	}
	return Reach{Homes: liveHomeCount, StandIns: o.liveQuotas.listLength - liveHomeCount}
}
