package ring

import (
	"crypto/md5"
	"encoding/binary"
	"strconv"
	"unsafe"

	"github.com/lbctl/lbctl/consistent"
)

const (
	// ketamaDigestsPerNode is the number of MD5 digests of a node of mean weight.
	ketamaDigestsPerNode = 40
	pointsPerDigest      = md5.Size / 4
)

// A Ketama maps keys as libketama does. Choose it only to share a pool with memcached clients that use that library. It
// is slower than a [Ring], and a node under 1/40 of the mean weight gets no keys. Each node's point count depends on
// the total weight, so a change to the pool can move keys between unchanged nodes.
//
// It hashes keys itself, with MD5, and so is not a [consistent.Picker].
type Ketama struct {
	ring *Ring
}

// NewKetama returns the continuum (libketama's term for a ring) of nodes, whose names must be spelled as in the other
// clients, usually like "10.0.1.1:11211". Where two points collide, libketama's result depends on qsort, and this
// implementation selects the node whose name sorts first.
func NewKetama(nodes []consistent.Node) (*Ketama, error) {
	if err := consistent.Validate(nodes); err != nil {
		return nil, err
	}
	weights := consistent.WeightsOf(nodes)
	liveCount, _ := weights.Live()
	if err := validatePoints(ketamaDigestsPerNode*pointsPerDigest, liveCount); err != nil {
		return nil, err
	}
	totalWeight := uint64(0)
	for _, weight := range weights {
		totalWeight += weight
	}

	packedPoints := make([]packedPoint, 0, liveCount*ketamaDigestsPerNode*pointsPerDigest)
	var label []byte
	for node := range nodes {
		digestCount := getDigestCount(weights[node], totalWeight, liveCount)
		// The number of points already expresses the weight.
		weights[node] = min(digestCount, 1)
		label = append(append(label[:0], nodes[node].Name...), '-')
		for i := range digestCount {
			sum := md5.Sum(strconv.AppendUint(label, i, 10))
			for pointIndex := range pointsPerDigest {
				position := binary.LittleEndian.Uint32(sum[4*pointIndex:])
				packedPoints = append(packedPoints, newPackedPoint(position, node))
			}
		}
	}
	names := listNames(nodes)
	return &Ketama{newRing(sortIntoCircle(packedPoints, names), names, weights)}, nil
}

// getDigestCount returns a node's number of MD5 digests, with libketama's rounding: the share is a C float, the product
// a double, and the result a float again. Each of 61 equal nodes therefore gets 39 digests, not 40.
func getDigestCount(weight, totalWeight uint64, liveCount int) uint64 {
	share := float32(weight) / float32(float64(totalWeight))
	return uint64(float32(float64(share) * ketamaDigestsPerNode * float64(liveCount)))
}

// Lookup returns the index of key's node.
func (k *Ketama) Lookup(key string) int { return k.LookupBytes(viewAsBytes(key)) }

// LookupBytes is [Ketama.Lookup] for a key in bytes.
func (k *Ketama) LookupBytes(key []byte) int { return k.ring.Lookup(KetamaKey(key)) }

// AppendReplicas appends the indexes of the first n distinct nodes clockwise from key.
func (k *Ketama) AppendReplicas(dst []int, key string, n int) ([]int, error) {
	return k.ring.AppendReplicas(dst, KetamaKey(viewAsBytes(key)), n)
}

// Without returns the continuum without the points of the nodes at the indexes in down. Unlike building a new continuum
// from the other nodes, it moves none of those nodes' keys.
func (k *Ketama) Without(down ...int) (*Ketama, error) {
	r, err := k.ring.Without(down...)
	if err != nil {
		return nil, err
	}
	return &Ketama{r}, nil
}

// Ring returns the continuum as a [Ring], for drawing, [Diff] or replica placement. That ring agrees with libketama
// only for keys from [KetamaKey].
func (k *Ketama) Ring() *Ring { return k.ring }

// KetamaKey hashes key as libketama does, for lookups in the ring from [Ketama.Ring].
func KetamaKey(key []byte) consistent.Key {
	sum := md5.Sum(key)
	return consistent.Key(binary.LittleEndian.Uint32(sum[:])) << 32
}

// viewAsBytes returns the bytes of s without copying them, which is safe because MD5 only reads them. A conversion
// would allocate for long keys.
func viewAsBytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
