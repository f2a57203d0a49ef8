package plan

import (
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/jump"
	"github.com/lbctl/lbctl/maglev"
	"github.com/lbctl/lbctl/rendezvous"
	"github.com/lbctl/lbctl/ring"
)

// Each flow hashes to one slot of its service's hash table, and the slot's owner is the backend that receives it.

// assignSlots distributes the slots among the backends for which isEligible is true, with the
// algorithm and the slot count of settings. For each slot, the result holds 1 plus the index
// of its owner in backends, or 0 for no owner.
func assignSlots(settings spec.Settings, backends []Backend, isEligible func(Backend) bool) ([]uint16, error) {
	owners := make([]uint16, settings.Slots)
	if !slices.ContainsFunc(backends, isEligible) {
		return owners, nil
	}
	pool := newNodePool(settings.Hash, backends, isEligible)
	getNodeIndex, err := pool.buildLookup(settings.Hash, settings.Slots)
	if err != nil {
		return nil, fmt.Errorf("build a %s table of %d slots: %w", settings.Hash, settings.Slots, err)
	}
	for slot := range owners {
		owners[slot] = pool.ownerByNode[getNodeIndex(slot)]
	}
	return owners, nil
}

// A nodePool holds a service's backends as nodes of the consistent hashing packages.
type nodePool struct {
	nodes []consistent.Node
	// ownerByNode holds, for each element of nodes, 1 plus the index of its backend, as in [Table.Owners].
	ownerByNode []uint16
	// excluded holds the indexes of the nodes that must own no slots. The table is built with
	// them and their slots are then redistributed, so that an exclusion moves no other slot.
	excluded []int
}

func newNodePool(hash spec.Hash, backends []Backend, isEligible func(Backend) bool) nodePool {
	nodeCount := len(backends)
	if hash == spec.Jump {
		// Jump hashing numbers its nodes by Bucket, from 1. An unused bucket is a node of weight 0.
		nodeCount = slices.MaxFunc(backends, func(a, b Backend) int { return a.Bucket - b.Bucket }).Bucket
	}
	primariesServe := slices.ContainsFunc(backends, func(b Backend) bool { return b.Serving && !b.Backup })
	backupsServe := slices.ContainsFunc(backends, func(b Backend) bool { return b.Serving && b.Backup })
	pool := nodePool{nodes: make([]consistent.Node, nodeCount), ownerByNode: make([]uint16, nodeCount)}
	for i, backend := range backends {
		nodeIndex := i
		if hash == spec.Jump {
			nodeIndex = backend.Bucket - 1
		}
		// Primary backends have weight 0 unless some primary receives new connections. The same applies to backups.
		weight := 0
		if backend.Backup && backupsServe || !backend.Backup && primariesServe {
			weight = backend.Weight
		}
		pool.nodes[nodeIndex] = consistent.Node{Name: backend.Address.String(), Weight: weight}
		pool.ownerByNode[nodeIndex] = uint16(i + 1)
		if weight > 0 && !isEligible(backend) {
			pool.excluded = append(pool.excluded, nodeIndex)
		}
	}
	return pool
}

// buildLookup returns a function that maps a slot to an index in p.nodes.
func (p nodePool) buildLookup(hash spec.Hash, slotCount int) (func(slot int) int, error) {
	switch hash {
	case spec.Jump:
		table, err := jump.NewTable(p.nodes, slotCount)
		table, err = excludeNodes(table, err, p.excluded)
		return func(slot int) int { return table.Owner(slot) }, err
	case spec.Ring:
		picker, err := ring.New(p.nodes, ring.Options{})
		picker, err = excludeNodes(picker, err, p.excluded)
		return newSlotKeyLookup(picker), err
	case spec.Rendezvous:
		picker, err := rendezvous.New(p.nodes)
		picker, err = excludeNodes(picker, err, p.excluded)
		return newSlotKeyLookup(picker), err
	default:
		table, err := maglev.New(p.nodes, maglev.Options{Slots: slotCount})
		table, err = excludeNodes(table, err, p.excluded)
		return func(slot int) int { return table.Owner(slot) }, err
	}
}

// excludeNodes returns table without the nodes at indexes. If buildErr, the error from the
// constructor of table, is not nil, it returns that error.
func excludeNodes[T interface{ Without(...int) (T, error) }](table T, buildErr error, indexes []int) (T, error) {
	if buildErr != nil || len(indexes) == 0 {
		return table, buildErr
	}
	return table.Without(indexes...)
}

// newSlotKeyLookup adapts an algorithm that has no slots of its own, by hashing each slot index as a key.
func newSlotKeyLookup(picker consistent.Picker) func(slot int) int {
	return func(slot int) int { return picker.Lookup(consistent.Uint64(uint64(slot))) }
}
