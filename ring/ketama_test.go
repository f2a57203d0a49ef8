package ring

import (
	"crypto/md5"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

func newServers(n int, weights ...int) []consistent.Node {
	nodes := hashtest.NewNodes(n, weights...)
	for i := range nodes {
		nodes[i].Name = fmt.Sprintf("10.0.1.%d:11211", i+1)
	}
	return nodes
}

func TestKetamaMatchesPublishedVectors(t *testing.T) {
	const path = "../../shared/vectors/ketama-8-servers.tsv"
	vectors, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		t.Skipf("%s is absent: spymemcached's ketama results are not part of this project", path)
	}
	if err != nil {
		t.Fatal(err)
	}
	nodes := newServers(8, 1)
	ketama := hashtest.Must(NewKetama(nodes))
	checkedCount := 0
	for line := range strings.Lines(string(vectors)) {
		key, expected, _ := strings.Cut(strings.TrimSpace(line), "\t")
		if actual := nodes[ketama.Lookup(key)].Name; actual != expected {
			t.Fatalf("key %q: server = %s, expected %s", key, actual, expected)
		}
		checkedCount++
	}
	if checkedCount < 3000 {
		t.Errorf("only %d keys in %s", checkedCount, path)
	}
}

// Each digest is the FNV-1a of libketama's results for the keys 0 to 19999, with one server name on each line.
// libketama's floating-point arithmetic gives each of 61 servers 156 points, and rounds 39.999999 digests up to 40 for
// each of 25 servers.
func TestKetamaIsPinnedToLibketama(t *testing.T) {
	for expected, nodes := range map[uint64][]consistent.Node{
		0x00775865ed602e86: newServers(8, 600, 300, 200, 350, 1000, 800, 950, 100),
		0x640dbee7da76f898: newServers(61, 1),
		0x77550e08810367e0: newServers(25, 1),
		0xf8a890d5b2c640ef: newServers(25, 1, 999, 1000, 65535),
	} {
		ketama := hashtest.Must(NewKetama(nodes))
		digest := fnv.New64a()
		for key := range 20000 {
			fmt.Fprintln(digest, nodes[ketama.Lookup(strconv.Itoa(key))].Name)
		}
		if actual := digest.Sum64(); actual != expected {
			t.Errorf("%d servers: digest %#x, expected %#x", len(nodes), actual, expected)
		}
	}
}

func TestKetamaMatchesNaive(t *testing.T) {
	// Four servers have a positive weight, and the one of weight 1 gets no point on the ring.
	nodes := newServers(5, 500, 0, 249, 250, 1)
	digestCounts := []int{80, 0, 39, 40, 0}
	points := make([][]uint32, len(nodes))
	unweightedNodes := slices.Clone(nodes)
	for i, n := range nodes {
		unweightedNodes[i].Weight = min(digestCounts[i], 1)
		for digestIndex := range digestCounts[i] {
			sum := md5.Sum(fmt.Appendf(nil, "%s-%d", n.Name, digestIndex))
			for word := range slices.Chunk(sum[:], 4) {
				points[i] = append(points[i], binary.LittleEndian.Uint32(word))
			}
		}
	}
	ketama := hashtest.Must(NewKetama(nodes))
	withoutFirstNode := hashtest.Must(ketama.Without(0))
	for i := range 2000 {
		key := strings.Repeat("k", i%100) + strconv.Itoa(i)
		sum := md5.Sum([]byte(key))
		position := binary.LittleEndian.Uint32(sum[:])
		expected := rankByPointsNaively(unweightedNodes, func(i int) []uint32 { return points[i] }, position)
		if actual := hashtest.Must(ketama.AppendReplicas(nil, key, 3)); !slices.Equal(actual, expected) {
			t.Fatalf("key %q: replicas = %v, expected %v", key, actual, expected)
		}
		if ketama.Lookup(key) != expected[0] || ketama.Ring().Lookup(KetamaKey([]byte(key))) != expected[0] {
			t.Fatalf("key %q: owner = %d, expected %d", key, ketama.Lookup(key), expected[0])
		}
		if actual := withoutFirstNode.Lookup(key); actual != expected[boolToInt(expected[0] == 0)] {
			t.Fatalf("key %q: owner without node 0 = %d, expected the first other node of %v", key, actual, expected)
		}
	}
	if _, err := ketama.AppendReplicas(nil, "", 4); !errors.Is(err, consistent.ErrReplicas) {
		t.Errorf("4 replicas on 3 servers with points: error = %v, expected ErrReplicas", err)
	}
	longKey := strings.Repeat("k", 250)
	hashtest.ExpectNoAllocations(t, func(consistent.Key) { ketama.Lookup(longKey) })
}

func TestKetamaRefusesBadInput(t *testing.T) {
	if _, err := NewKetama(nil); !errors.Is(err, consistent.ErrNoNodes) {
		t.Errorf("no nodes: error = %v, expected ErrNoNodes", err)
	}
	if _, err := NewKetama(hashtest.NewNodes(MaxPoints/160+1, 1)); !errors.Is(err, ErrPoints) {
		t.Errorf("too many nodes: error = %v, expected ErrPoints", err)
	}
	if _, err := hashtest.Must(NewKetama(newServers(1, 1))).Without(0); !errors.Is(err, consistent.ErrNoNodes) {
		t.Errorf("without its only node: error = %v, expected ErrNoNodes", err)
	}
}
