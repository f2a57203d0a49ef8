package demo

import (
	"math"
	"testing"
)

// The demo compares lbctl with naive hashing, which assigns each slot (hash bucket) to the backend at its hash modulo
// the number of backends. The share is the fraction of slots whose backend changes.
func TestShareMovedByModulo(t *testing.T) {
	backends := []Backend{{Name: "a"}, {Name: "b"}, {Name: "c"}, {Name: "d"}}
	for name, test := range map[string]struct {
		before, after []Backend
		expected      float64
	}{
		"no change":              {backends[:3], backends[:3], 0},
		"fourth backend added":   {backends[:3], backends, 3.0 / 4},
		"middle backend removed": {backends[:3], []Backend{backends[0], backends[2]}, 2.0 / 3},
	} {
		actual := getShareMovedByModulo(65537, test.before, test.after)
		if math.Abs(actual-test.expected) > 0.01 {
			t.Errorf("%s: moved %.3f, expected %.3f", name, actual, test.expected)
		}
	}
}
