// Package chord is an in-memory model of Chord (Stoica et al., SIGCOMM 2001):
// identifiers, successors, finger tables and the route of a lookup.
//
// Choose it to study or teach a system in which no node knows all the others. A lookup then takes about half of log₂ N
// hops. To map keys to a pool whose members are all known, choose package ring: here a node has one identifier, so
// shares are very uneven, and a weight only decides whether a node is a member.
//
// The model shows a ring whose stabilization has finished, except for the nodes given to [Ring.Fail], which the other
// nodes have not yet detected as failed.
package chord

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/consistent"
)

// An ID is a position on the identifier circle, below 2^Bits.
type ID uint64

// Options are the settings of a ring. The zero value is the default.
type Options struct {
	// Bits is the width of an identifier, up to 64. 0 means 64.
	Bits int
	// Successors is the length of a node's successor list. 0 means 16.
	Successors int
}

// ErrID is wrapped by the error for an identifier that is already in use or exceeds Options.Bits.
var ErrID = errors.New("invalid identifier")

// A Ring is a set of nodes on the identifier circle. It is immutable. A node
// keeps its index through joins, leaves and failures.
type Ring struct {
	opts Options
	// ids holds each node's identifier by node index, including those of the nodes that have left.
	ids []ID
	// known holds the nodes that routing tables refer to, and live the known nodes that have not failed.
	known, live circle
}

// New returns the ring in which each node's identifier is the hash of its name.
// Nodes of weight 0 are not members.
func New(nodes []consistent.Node, opts Options) (*Ring, error) {
	r, err := newEmptyRing(opts)
	if err != nil {
		return nil, err
	}
	if err := consistent.Validate(nodes); err != nil {
		return nil, err
	}
	var members []int
	for i, n := range nodes {
		r.ids = append(r.ids, r.KeyID(consistent.String(n.Name)))
		if n.Weight > 0 {
			members = append(members, i)
		}
	}
	return r.withMembers(members, members)
}

// FromIDs returns the ring in which node i has the identifier ids[i].
func FromIDs(ids []ID, opts Options) (*Ring, error) {
	r, err := newEmptyRing(opts)
	if err != nil {
		return nil, err
	}
	return r.Join(ids...)
}

func newEmptyRing(opts Options) (*Ring, error) {
	opts = Options{Bits: cmp.Or(opts.Bits, 64), Successors: cmp.Or(opts.Successors, 16)}
	if opts.Bits < 1 || opts.Bits > 64 || opts.Successors < 1 {
		return nil, fmt.Errorf("%d bits and %d successors, expected 1 to 64 bits and at least 1 successor",
			opts.Bits, opts.Successors)
	}
	return &Ring{opts: opts}, nil
}

// withMembers returns a copy of r with the given node indexes as its known and live members.
func (r Ring) withMembers(known, live []int) (*Ring, error) {
	if len(live) == 0 {
		return nil, consistent.ErrNoNodes
	}
	r.known = newCircle(r.ids, known)
	r.live = newCircle(r.ids, live)
	for i, id := range r.known.ids {
		if id > r.idMask() {
			return nil, fmt.Errorf("%w: %d does not fit in %d bits", ErrID, id, r.opts.Bits)
		}
		if i > 0 && id == r.known.ids[i-1] {
			return nil, fmt.Errorf("%w: nodes %d and %d both have %d; change one, or use more bits",
				ErrID, r.known.nodes[i-1], r.known.nodes[i], id)
		}
	}
	return &r, nil
}

// Join returns the ring with more nodes, which get the next unused indexes. Each new node receives keys only from its
// successor. [Ring.KeyID] derives an identifier from the hash of a node's name.
func (r *Ring) Join(ids ...ID) (*Ring, error) {
	next := *r
	next.ids = slices.Concat(r.ids, ids)
	joined := make([]int, len(ids))
	for i := range joined {
		joined[i] = len(r.ids) + i
	}
	return next.withMembers(slices.Concat(r.known.nodes, joined), slices.Concat(r.live.nodes, joined))
}

// Leave returns the ring after nodes have left gracefully. Their keys move to their successors.
func (r *Ring) Leave(nodes ...int) (*Ring, error) {
	if err := r.checkMembers(nodes...); err != nil {
		return nil, err
	}
	return r.withMembers(r.known.listNodesExcept(nodes), r.live.listNodesExcept(nodes))
}

// Fail returns the ring just after some nodes have crashed. Their keys belong to their successors, but finger tables
// and successor lists still name them, until the crashed nodes are passed to [Ring.Leave].
func (r *Ring) Fail(nodes ...int) (*Ring, error) {
	if err := r.checkMembers(nodes...); err != nil {
		return nil, err
	}
	return r.withMembers(r.known.nodes, r.live.listNodesExcept(nodes))
}

// checkMembers returns an error if one of nodes is not on the ring.
func (r *Ring) checkMembers(nodes ...int) error {
	for _, node := range nodes {
		if node < 0 || node >= len(r.ids) || r.known.findSuccessor(r.ids[node]) != node {
			return fmt.Errorf("%w: %d is not on the ring", consistent.ErrIndex, node)
		}
	}
	return nil
}

func (r *Ring) idMask() ID { return ^ID(0) >> (64 - r.opts.Bits) }

// KeyID returns the identifier of key, which is its leading Options.Bits bits.
func (r *Ring) KeyID(key consistent.Key) ID { return ID(key >> (64 - r.opts.Bits)) }

// NodeID returns the identifier of the node with the given index.
func (r *Ring) NodeID(node int) ID { return r.ids[node] }

// Successor returns the index of the owner of id, which is the first live node at or after id.
func (r *Ring) Successor(id ID) int { return r.live.findSuccessor(id & r.idMask()) }

// Lookup returns the index of key's node.
func (r *Ring) Lookup(key consistent.Key) int { return r.live.findSuccessor(r.KeyID(key)) }

// Live returns the number of members that have not failed.
func (r *Ring) Live() int { return len(r.live.nodes) }

// AppendReplicas appends the indexes of key's node and its next n-1 successors to dst.
func (r *Ring) AppendReplicas(dst []int, key consistent.Key, n int) ([]int, error) {
	if err := consistent.ValidateReplicas(n, r.Live()); err != nil {
		return dst, err
	}
	return r.live.appendFrom(dst, r.KeyID(key), n), nil
}
