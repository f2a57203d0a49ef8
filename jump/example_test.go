package jump_test

import (
	"fmt"
	"log"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/jump"
)

func ExampleAppendHashes() {
	keys := []uint64{1, 2, 3, 4, 5, 6, 7, 8}
	fmt.Println(jump.AppendHashes(nil, keys, 6))
	fmt.Println(jump.AppendHashes(nil, keys, 7))
	// Output:
	// [0 3 3 1 4 5 0 4]
	// [6 6 3 1 4 5 0 4]
}

func ExampleHash() {
	fmt.Println(jump.Hash(256, 1024))
	// Output: 520
}

func ExampleNewTable() {
	nodes := consistent.Nodes("a", "b", "c", "d")
	before, err := jump.NewTable(nodes, 12)
	if err != nil {
		log.Fatal(err)
	}
	nodes[1] = consistent.Node{} // Removing b leaves a hole.
	after, err := jump.NewTable(nodes, 12)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(before.Owners())
	fmt.Println(after.Owners())
	// Output:
	// [3 3 0 1 3 3 0 1 0 2 2 0]
	// [3 3 0 2 3 3 0 0 0 2 2 0]
}
