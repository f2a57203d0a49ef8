package chord

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/consistent"
)

// ErrNoRoute is wrapped by the error for a lookup that reaches a node whose next hops have all failed.
var ErrNoRoute = errors.New("no route")

// A Finger is an entry of a node's routing table. Finger i, counted from 1 as in
// the paper, starts 2^(i-1) after the node.
type Finger struct {
	Start ID
	// Node is the index of the first node at or after Start.
	Node int
}

// Fingers returns the finger table of node, which has an entry for each bit.
func (r *Ring) Fingers(node int) ([]Finger, error) {
	if err := r.checkMembers(node); err != nil {
		return nil, err
	}
	table := make([]Finger, r.opts.Bits)
	for i := range table {
		table[i] = r.getFinger(node, i+1)
	}
	return table, nil
}

func (r *Ring) getFinger(node, i int) Finger {
	start := (r.ids[node] + 1<<(i-1)) & r.idMask()
	return Finger{start, r.known.findSuccessor(start)}
}

// Successors returns the successor list of node, nearest first.
func (r *Ring) Successors(node int) ([]int, error) {
	if err := r.checkMembers(node); err != nil {
		return nil, err
	}
	return r.listSuccessors(node), nil
}

func (r *Ring) listSuccessors(node int) []int {
	return r.known.appendFrom(nil, r.getFinger(node, 1).Start, min(r.opts.Successors, len(r.known.nodes)-1))
}

// A Hop is a step of a lookup.
type Hop struct {
	Node int
	// Finger is the number, from 1, of the entry in the previous node's finger table that selected Node. It is 0 if
	// Node came from the successor list.
	Finger int
}

// Route returns the hops of a lookup of id that starts at the node whose index is from. The last hop is to the owner of
// id, and there are no hops if the starting node is the owner. The paper's path length counts the hops before the last.
//
// A node forwards to the closest live finger that precedes id, and falls back on its successor list. A lookup fails at
// a node that has neither such a finger nor a live successor.
func (r *Ring) Route(from int, id ID) ([]Hop, error) {
	if err := r.checkMembers(from); err != nil {
		return nil, err
	}
	if !r.isLive(from) {
		return nil, fmt.Errorf("%w: %d has failed", consistent.ErrIndex, from)
	}
	id &= r.idMask()
	var hops []Hop
	for current, owner := from, r.Successor(id); current != owner; {
		hop, ok := r.findNextHop(current, id)
		if !ok {
			return hops, fmt.Errorf("%w: all %d successors of node %d have failed",
				ErrNoRoute, r.opts.Successors, current)
		}
		hops = append(hops, hop)
		current = hop.Node
	}
	return hops, nil
}

// findNextHop selects the next hop from node toward id. It uses only node's own routing state: its fingers, its
// successors, and which of those are live.
func (r *Ring) findNextHop(node int, id ID) (Hop, bool) {
	distanceTo := func(id ID) ID { return (id - r.ids[node]) & r.idMask() }
	for i := r.opts.Bits; i > 0; i-- {
		if 1<<(i-1) >= distanceTo(id) {
			continue
		}
		fingerNode := r.getFinger(node, i).Node
		if fingerNode != node && distanceTo(r.ids[fingerNode]) < distanceTo(id) && r.isLive(fingerNode) {
			return Hop{fingerNode, i}, true
		}
	}
	list := r.listSuccessors(node)
	if first := slices.IndexFunc(list, r.isLive); first >= 0 {
		return Hop{Node: list[first]}, true
	}
	return Hop{}, false
}

func (r *Ring) isLive(node int) bool { return r.live.findSuccessor(r.ids[node]) == node }
