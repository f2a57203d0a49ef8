package rendezvous

import (
	"math/bits"

	"github.com/lbctl/lbctl/consistent"
)

// This file defines the mapping of keys to nodes. For each key, a node draws a uniform number and converts it into an
// exponentially distributed distance. Its score is that distance divided by its weight, and the lowest score wins. A
// node's probability of winning is therefore its share of the total weight.

// drawUniform returns a node's uniform draw for key, as a fraction of 2^32. Both key and the node's seed are hashes
// already, so one multiplication makes the nodes' draws independent.
func drawUniform(key, seed consistent.Key) uint32 {
	x := key ^ seed
	return uint32(x) * uint32(x>>32)
}

// toExponential returns -ln(1-u), with u and the result in units of 2^-32. It increases strictly with u and is never
// less than u, which lets searches compare draws without converting them.
func toExponential(u uint32) uint64 {
	// 1-u = 2^-halvings * (1-rest), with rest under 1/2.
	halvings := bits.LeadingZeros32(^u)
	rest := u << halvings
	step := uint64(rest >> stepBits % 256)
	interpolation := (logTable[step+1] - logTable[step]) * uint64(rest%(1<<stepBits)) >> stepBits
	return uint64(halvings)*logTable[256] + logTable[step] + interpolation
}

// stepBits is the width of one step of logTable, which is 1/512 in units of 2^-32.
const stepBits = 23

// logTable[i] is -ln(1-i/512) in units of 2^-32. The last bits of math.Log differ
// between architectures, so it sums ln((m+1)/(m-1)) = 2/m + 2/(3m³) in integers.
var logTable = func() (table [257]uint64) {
	const two = 2 << 60
	sum := uint64(0)
	for i := range uint64(256) {
		m := 1023 - 2*i
		sum += two/m + two/(3*m*m*m)
		table[i+1] = sum >> 28
	}
	return table
}()

// A score is the fraction distance / weight of the candidate at index. Lower is better.
type score struct {
	distance, weight uint64
	// seed breaks ties, so that the order of the nodes does not matter.
	seed  consistent.Key
	index int
}

// isBetterThan reports whether a is lower than b. A tree's weights are sums, so the cross products need 128 bits.
func (a score) isBetterThan(b score) bool {
	aHigh, aLow := bits.Mul64(a.distance, b.weight)
	bHigh, bLow := bits.Mul64(b.distance, a.weight)
	_, borrow := bits.Sub64(uint64(a.seed), uint64(b.seed), 0)
	_, borrow = bits.Sub64(aLow, bLow, borrow)
	_, borrow = bits.Sub64(aHigh, bHigh, borrow)
	return borrow != 0
}

// compareScores sorts the scores of distinct nodes, which are never equal.
func compareScores(a, b score) int {
	if a.isBetterThan(b) {
		return -1
	}
	return 1
}
