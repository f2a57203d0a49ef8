package peers

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/lbctl/lbctl/consistent"
)

const (
	replicaCount = 3
	// keyCount is large enough that a branch predictor cannot learn the sequence of keys.
	keyCount     = 1 << 16
	keyIndexMask = keyCount - 1

	// These two constants limit how many copies of a data structure are built to measure its retained memory.
	maxCopyCount     = 100
	maxCopyBuildTime = 100 * time.Millisecond
)

// These arrays hold the same keys in the forms that the libraries accept.
var (
	stringKeys  [keyCount]string
	byteKeys    [keyCount][]byte
	integerKeys [keyCount]uint64
)

// The sinks receive lookup results, so that the compiler cannot eliminate the lookups.
var (
	nameSink   string
	bucketSink int32
)

func init() {
	for i := range keyCount {
		stringKeys[i] = fmt.Sprintf("user:%09d", i*7919)
		byteKeys[i] = []byte(stringKeys[i])
		integerKeys[i] = uint64(consistent.String(stringKeys[i]))
	}
}

// A library is one implementation in a family of comparable algorithms.
type library struct {
	family        string
	name          string
	newOperations func(pool *nodePool) operations
}

// operations holds the functions to measure for one library and node pool. An unsupported operation is nil.
type operations struct {
	// build constructs the data structure that the lookup functions use.
	build          func()
	lookUpOwners   func(lookupCount int)
	lookUpReplicas func(lookupCount int)
	// isBuildSlow is true if one call of build takes minutes.
	isBuildSlow bool
}

// A nodePool holds the same nodes as plain names, for the other libraries, and as lbctl's type.
type nodePool struct {
	names []string
	nodes []consistent.Node
}

func newNodePool(nodeCount int) *nodePool {
	pool := &nodePool{}
	for i := range nodeCount {
		name := fmt.Sprintf("10.0.%d.%d:11211", i/250, i%250+1)
		pool.names = append(pool.names, name)
		pool.nodes = append(pool.nodes, consistent.Node{Name: name, Weight: 1, Zone: strconv.Itoa(i % replicaCount)})
	}
	return pool
}

// listWeightedNodes returns a copy of the nodes with weights from 1 to 10.
func (p *nodePool) listWeightedNodes() []consistent.Node {
	nodes := slices.Clone(p.nodes)
	for i := range nodes {
		nodes[i].Weight = 1 + i%10
	}
	return nodes
}

// resolveNames reads the name of each node in indexes. lbctl returns indexes where the other libraries return names,
// so a fair comparison includes this step.
func (p *nodePool) resolveNames(indexes []int) {
	for _, index := range indexes {
		nameSink = p.names[index]
	}
}

// must returns value, and panics if err is not nil. Importing lbctl's test helpers instead would add their eBPF and
// netlink dependencies to this module.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Benchmark measures every library on pools of several sizes. The names of the sub-benchmarks end in op=build,
// op=lookup or op=replicas. A build also reports the memory that its result retains.
func Benchmark(b *testing.B) {
	for _, nodeCount := range []int{10, 100, 1000, 10000} {
		pool := newNodePool(nodeCount)
		for _, library := range libraries {
			name := fmt.Sprintf("family=%s/nodes=%d/lib=%s", library.family, nodeCount, library.name)
			b.Run(name, func(b *testing.B) { library.runBenchmarks(b, pool) })
		}
	}
}

func (l library) runBenchmarks(b *testing.B, pool *nodePool) {
	operations := l.newOperations(pool)
	if operations.isBuildSlow && testing.Short() {
		b.Skip("one build takes minutes; omit -short to run it")
	}
	if operations.build != nil {
		// This build also prepares the lookups, in case the -bench pattern excludes op=build.
		startTime := time.Now()
		operations.build()
		buildTime := time.Since(startTime)
		copyCount := max(1, min(maxCopyCount, int(maxCopyBuildTime/buildTime)))
		b.Run("op=build", func(b *testing.B) {
			retainedBytes := l.measureRetainedBytes(pool, copyCount)
			for b.Loop() {
				operations.build()
			}
			b.ReportMetric(retainedBytes, "retained-B")
		})
	}
	runLookupBenchmark(b, "op=lookup", operations.lookUpOwners)
	runLookupBenchmark(b, "op=replicas", operations.lookUpReplicas)
}

func runLookupBenchmark(b *testing.B, name string, lookUpKeys func(lookupCount int)) {
	if lookUpKeys == nil {
		return
	}
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		lookUpKeys(b.N)
	})
}

// measureRetainedBytes returns the heap memory that the result of one build retains. It averages copyCount builds, so
// that the runtime's own small allocations are negligible.
func (l library) measureRetainedBytes(pool *nodePool, copyCount int) float64 {
	instances := make([]operations, copyCount)
	for i := range instances {
		instances[i] = l.newOperations(pool)
	}
	initialBytes := measureLiveHeap()
	for _, instance := range instances {
		instance.build()
	}
	retainedBytes := measureLiveHeap() - initialBytes
	runtime.KeepAlive(instances)
	return retainedBytes / float64(copyCount)
}

// measureLiveHeap returns the size of all reachable heap objects in bytes.
func measureLiveHeap() float64 {
	// The contents of a sync.Pool survive one garbage collection.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// This test detects a lookup loop that skips its work, which would otherwise appear to be the fastest.
func TestEveryLibraryReturnsEveryNode(t *testing.T) {
	pool := newNodePool(10)
	for _, library := range libraries {
		operations := library.newOperations(pool)
		if operations.build != nil {
			operations.build()
		}
		for _, lookUpKeys := range []func(int){operations.lookUpOwners, operations.lookUpReplicas} {
			if lookUpKeys == nil {
				continue
			}
			// The sinks hold only the last result, so each lookupCount reveals the result for a different key.
			distinctResults := map[string]bool{}
			for lookupCount := 1; lookupCount < 500; lookupCount++ {
				nameSink = ""
				bucketSink = 0
				lookUpKeys(lookupCount)
				distinctResults[fmt.Sprint(nameSink, bucketSink)] = true
			}
			if len(distinctResults) != len(pool.names) {
				t.Errorf("%s/%s: %d distinct results, expected %d",
					library.family, library.name, len(distinctResults), len(pool.names))
			}
		}
	}
}
