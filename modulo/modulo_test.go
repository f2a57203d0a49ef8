package modulo

import (
	"errors"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

func TestMatchesAListOfRemainders(t *testing.T) {
	for _, test := range []struct{ weights, nodeByRemainder []int }{
		{[]int{5}, []int{0}},
		{[]int{4, 4, 4}, []int{0, 1, 2}},
		{[]int{0, 20, 0, 10, 30, 0}, []int{1, 1, 3, 4, 4, 4}},
		{[]int{2, 0, 1}, []int{0, 0, 2}},
	} {
		picker := hashtest.Must(New(hashtest.NewWeightedNodes(test.weights...)))
		hashtest.ExpectNoAllocations(t, func(key consistent.Key) { picker.Lookup(key) })
		for i := range uint64(1000) {
			key := consistent.Uint64(i)
			expected := test.nodeByRemainder[uint64(key)%uint64(len(test.nodeByRemainder))]
			if actual := picker.Lookup(key); actual != expected {
				t.Fatalf("weights %v: key %d maps to node %d, expected %d", test.weights, key, actual, expected)
			}
		}
	}
}

func TestRefusesInvalidNodes(t *testing.T) {
	for _, nodes := range [][]consistent.Node{nil, {{Name: "a"}}} {
		if _, err := New(nodes); !errors.Is(err, consistent.ErrNoNodes) {
			t.Errorf("New(%v): error = %v, expected ErrNoNodes", nodes, err)
		}
	}
}
