package bench

import (
	"fmt"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
	"github.com/lbctl/lbctl/rendezvous"
	"github.com/lbctl/lbctl/ring"
	"github.com/lbctl/lbctl/slots"
)

// BenchmarkFillByLookup measures how the load balancer fills the slot table of a service with --hash ring or --hash
// rendezvous after its backends change: it builds a picker, and looks up each slot number as a key.
func BenchmarkFillByLookup(b *testing.B) {
	const (
		maxNodeCount = 4096
		maxWeight    = 65535
	)
	randomWeights := make([]int, maxNodeCount)
	for i, key := range hashtest.NewKeys(maxNodeCount) {
		randomWeights[i] = 1 + int(key%maxWeight)
	}
	for _, algorithm := range []struct {
		name        string
		buildPicker hashtest.Builder[consistent.Picker]
	}{
		{"ring", func(nodes []consistent.Node) (consistent.Picker, error) { return ring.New(nodes, ring.Options{}) }},
		{"rendezvous", func(nodes []consistent.Node) (consistent.Picker, error) { return rendezvous.New(nodes) }},
	} {
		for _, nodeCount := range []int{100, maxNodeCount} {
			for _, weights := range [][]int{{1}, randomWeights} {
				nodes := hashtest.NewNodes(nodeCount, weights...)
				name := fmt.Sprintf("%s/nodes=%d/weighted=%t", algorithm.name, nodeCount, len(weights) > 1)
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						picker := hashtest.Must(algorithm.buildPicker(nodes))
						for slot := range uint64(slots.Default) {
							lookupSink += picker.Lookup(consistent.Uint64(slot))
						}
					}
				})
			}
		}
	}
}
