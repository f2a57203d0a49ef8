package consistent_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

// The input lengths cover each of XXH3's code paths.
func TestKeysArePinned(t *testing.T) {
	for length, expected := range map[int]consistent.Key{
		0: 0x2d06800538d394c2, 3: 0xbd3bd27a561c4e0b, 8: 0xd0dbf760d0e3e8f5, 16: 0x6fad1268a4f1a4bc,
		100: 0xd8edce4075681adc, 200: 0x86b35dbeb27bd67c, 2000: 0x8d4370a654fb7fc8,
	} {
		text := strings.Repeat("lbctl", 400)[:length]
		if actual := consistent.String(text); actual != expected || consistent.Bytes([]byte(text)) != expected {
			t.Errorf("%d bytes: String = %#x and Bytes = %#x, expected %#x",
				length, actual, consistent.Bytes([]byte(text)), expected)
		}
	}
	if actual := consistent.Uint64(0); actual != 0xe220a8397b1dcdaf {
		t.Errorf("Uint64(0) = %#x, which is not SplitMix64's first output", actual)
	}
}

func TestValidate(t *testing.T) {
	for _, test := range []struct {
		nodes     []consistent.Node
		expected  error
		namedNode string
	}{
		{hashtest.NewNodes(3, 0, consistent.MaxWeight), nil, ""},
		{nil, consistent.ErrNoNodes, ""},
		{hashtest.NewNodes(3, 0), consistent.ErrNoNodes, ""},
		{hashtest.NewNodes(3, 1, -1), consistent.ErrWeight, `"node-1"`},
		{hashtest.NewNodes(1, consistent.MaxWeight+1), consistent.ErrWeight, `"node-0"`},
		{append(consistent.Nodes("a", "b"), consistent.Node{Name: "b"}), consistent.ErrDuplicate, `"b"`},
	} {
		err := consistent.Validate(test.nodes)
		if !errors.Is(err, test.expected) || !strings.Contains(fmt.Sprint(err), test.namedNode) {
			t.Errorf("%v: error = %v, expected %v naming %s", test.nodes, err, test.expected, test.namedNode)
		}
	}
}

func TestValidateFindsADuplicateAtEverySize(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for size := 1; size < 1100; size++ {
		nodes := hashtest.NewNodes(size, 1)
		if err := consistent.Validate(nodes); err != nil {
			t.Fatalf("%d nodes: %v", size, err)
		}
		nodes = slices.Insert(nodes, rng.IntN(size+1), nodes[rng.IntN(size)])
		if err := consistent.Validate(nodes); !errors.Is(err, consistent.ErrDuplicate) {
			t.Fatalf("%d nodes and a duplicate: error = %v, expected ErrDuplicate", size, err)
		}
	}
}

func TestLive(t *testing.T) {
	for _, test := range []struct {
		weights consistent.Weights
		live    int
		equal   bool
	}{
		{consistent.Weights{5, 0, 5}, 2, true},
		{consistent.Weights{1, 3}, 2, false},
		{consistent.Weights{3, 1, 0}, 2, false},
	} {
		if live, equal := test.weights.Live(); live != test.live || equal != test.equal {
			t.Errorf("%v: Live = %d, %t, expected %d, %t", test.weights, live, equal, test.live, test.equal)
		}
	}
}
