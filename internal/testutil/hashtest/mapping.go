package hashtest

import (
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"math"
	"testing"

	"github.com/lbctl/lbctl/consistent"
)

const mappingChangedMessage = "the mapping of keys to nodes is a stored format, and must not change"

// LookUpOwners returns the node index to which picker, a hashing algorithm, maps each of NewKeys(keyCount). That node
// is the key's owner.
func LookUpOwners(picker consistent.Picker, keyCount int) []uint16 {
	owners := make([]uint16, keyCount)
	for i, key := range NewKeys(keyCount) {
		owners[i] = uint16(picker.Lookup(key))
	}
	return owners
}

// CountOwners returns how often each node index below nodeCount occurs in owners.
func CountOwners(owners []uint16, nodeCount int) []int {
	counts := make([]int, nodeCount)
	for _, owner := range owners {
		counts[owner]++
	}
	return counts
}

// GetFairShares divides total among nodes in proportion to their weights.
func GetFairShares(nodes []consistent.Node, total int) []float64 {
	totalWeight := 0.0
	for _, node := range nodes {
		totalWeight += float64(node.Weight)
	}
	shares := make([]float64, len(nodes))
	for i, node := range nodes {
		shares[i] = float64(total) * float64(node.Weight) / totalWeight
	}
	return shares
}

// MeasureDeviation returns the root mean square difference between the nodes' key counts and their fair shares, in
// standard deviations of a random assignment. An ideal algorithm scores about 1.
func MeasureDeviation(picker consistent.Picker, nodes []consistent.Node, keyCount int) float64 {
	counts := CountOwners(LookUpOwners(picker, keyCount), len(nodes))
	chiSquare := 0.0
	for i, expected := range GetFairShares(nodes, keyCount) {
		difference := float64(counts[i]) - expected
		chiSquare += difference * difference / expected
	}
	return math.Sqrt(chiSquare / float64(len(nodes)-1))
}

// ExpectFairShares fails the test if a node's count in owners is more than five standard deviations from its share.
func ExpectFairShares(t testing.TB, nodes []consistent.Node, owners []uint16) {
	t.Helper()
	counts := CountOwners(owners, len(nodes))
	for i, expected := range GetFairShares(nodes, len(owners)) {
		if math.Abs(float64(counts[i])-expected) > 5*math.Sqrt(expected) {
			t.Errorf("node %d of %d has weight %d and a count of %d, expected about %.0f",
				i, len(nodes), nodes[i].Weight, counts[i], expected)
		}
	}
}

// ExpectOnlyNodeMoved fails the test if before and after, which hold a node index for each key or slot, show a move
// between two nodes other than changedNode.
func ExpectOnlyNodeMoved(t testing.TB, changedNode int, before, after []uint16) {
	t.Helper()
	for i := range before {
		if before[i] != after[i] && int(before[i]) != changedNode && int(after[i]) != changedNode {
			t.Fatalf("a change to node %d moved element %d from node %d to node %d",
				changedNode, i, before[i], after[i])
		}
	}
}

// ExpectMappingDigest detects any change of a picker's mapping: the owners of 20,000 keys must have the expected FNV-1a
// digest.
func ExpectMappingDigest(t testing.TB, picker consistent.Picker, expected uint64) {
	t.Helper()
	digest := fnv.New64a()
	for _, owner := range LookUpOwners(picker, 20000) {
		fmt.Fprintln(digest, owner)
	}
	if actual := digest.Sum64(); actual != expected {
		t.Errorf("digest = %#x, expected %#x: %s", actual, expected, mappingChangedMessage)
	}
}

// ExpectOwnersChecksum detects any change of a lookup table: owners must have the expected CRC-32.
func ExpectOwnersChecksum(t testing.TB, name string, owners []uint16, expected uint32) {
	t.Helper()
	if actual := crc32.ChecksumIEEE(fmt.Append(nil, owners)); actual != expected {
		t.Errorf("%s: checksum = %#08x, expected %#08x: %s", name, actual, expected, mappingChangedMessage)
	}
}
