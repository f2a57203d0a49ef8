package bench

import (
	"fmt"
	"testing"

	gojump "github.com/dgryski/go-jump"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
	"github.com/lbctl/lbctl/jump"
	"github.com/lbctl/lbctl/maglev"
)

// lookupKeys is long enough that a branch predictor cannot learn the sequence of keys. Indexing it with a uint16 needs
// no bounds check.
var lookupKeys = func() (keys [1 << 16]uint64) {
	for i, key := range hashtest.NewKeys(len(keys)) {
		keys[i] = uint64(key)
	}
	return keys
}()

// lookupSink receives lookup results, so that the compiler cannot eliminate the lookups.
var lookupSink int

// runForPoolSizes runs benchmark as a sub-benchmark for each of several numbers of nodes, all of weight 1.
func runForPoolSizes(b *testing.B, name string, benchmark func(b *testing.B, nodes []consistent.Node)) {
	for _, nodeCount := range []int{10, 100, 1000} {
		nodes := hashtest.NewRandomPool(0, nodeCount, 1)
		b.Run(fmt.Sprintf("%s/nodes=%d", name, nodeCount), func(b *testing.B) { benchmark(b, nodes) })
	}
}

// BenchmarkLookup loops over b.N, because the overhead of b.Loop is as large as the fastest lookup.
func BenchmarkLookup(b *testing.B) {
	runForPoolSizes(b, "maglev", func(b *testing.B, nodes []consistent.Node) {
		table := hashtest.Must(maglev.New(nodes, maglev.Options{}))
		sum := 0
		b.ResetTimer()
		for i := range b.N {
			sum += table.Lookup(consistent.Key(lookupKeys[uint16(i)]))
		}
		lookupSink = sum
	})
	runForPoolSizes(b, "go-jump", func(b *testing.B, nodes []consistent.Node) {
		for i := range b.N {
			lookupSink += int(gojump.Hash(lookupKeys[uint16(i)], len(nodes)))
		}
	})
	runForPoolSizes(b, "jump", func(b *testing.B, nodes []consistent.Node) {
		for i := range b.N {
			lookupSink += int(jump.Hash(lookupKeys[uint16(i)], len(nodes)))
		}
	})
	runForPoolSizes(b, "jump-batch", func(b *testing.B, nodes []consistent.Node) {
		const batchSize = 256
		buckets := make([]int32, 0, batchSize)
		for i := 0; i < b.N; i += batchSize {
			buckets = jump.AppendHashes(buckets[:0], lookupKeys[uint16(i):][:batchSize], len(nodes))
		}
	})
}

// BenchmarkBuild measures the construction of a lookup table, with equal and with unequal weights.
func BenchmarkBuild(b *testing.B) {
	for _, tableType := range []struct {
		name       string
		buildTable func(nodes []consistent.Node)
	}{
		{"maglev", func(nodes []consistent.Node) { hashtest.Must(maglev.New(nodes, maglev.Options{})) }},
		{"maglev-paper", func(nodes []consistent.Node) {
			hashtest.Must(maglev.New(nodes, maglev.Options{PaperFill: true}))
		}},
		{"jump-table", func(nodes []consistent.Node) { hashtest.Must(jump.NewTable(nodes, 0)) }},
	} {
		measureBuild := func(b *testing.B, nodes []consistent.Node) {
			for b.Loop() {
				tableType.buildTable(nodes)
			}
		}
		runForPoolSizes(b, tableType.name, measureBuild)
		runForPoolSizes(b, tableType.name+"-weighted", func(b *testing.B, nodes []consistent.Node) {
			for i := range nodes {
				nodes[i].Weight = 1 + i%5
			}
			measureBuild(b, nodes)
		})
	}
}

// BenchmarkWithoutOneNode measures the reassignment of one node's slots to the other nodes.
func BenchmarkWithoutOneNode(b *testing.B) {
	const removedIndex = 3
	runForPoolSizes(b, "maglev", func(b *testing.B, nodes []consistent.Node) {
		table := hashtest.Must(maglev.New(nodes, maglev.Options{}))
		for b.Loop() {
			hashtest.Must(table.Without(removedIndex))
		}
	})
	runForPoolSizes(b, "jump-table", func(b *testing.B, nodes []consistent.Node) {
		table := hashtest.Must(jump.NewTable(nodes, 0))
		for b.Loop() {
			hashtest.Must(table.Without(removedIndex))
		}
	})
}
