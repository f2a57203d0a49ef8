package rendezvous_test

import (
	"fmt"
	"log"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/rendezvous"
)

func Example() {
	nodes := []consistent.Node{{Name: "small", Weight: 1}, {Name: "medium", Weight: 3}, {Name: "large", Weight: 6}}
	table, err := rendezvous.New(nodes)
	if err != nil {
		log.Fatal(err)
	}
	counts := make([]int, len(nodes))
	for id := range uint64(10000) {
		counts[table.Lookup(consistent.Uint64(id))]++
	}
	fmt.Println(counts)
	// Output:
	// [1033 2999 5968]
}

func ExampleTable_AppendReplicas() {
	nodes := consistent.Nodes("a", "b", "c", "d", "e")
	table, _ := rendezvous.New(nodes)
	var buffer [3]int
	replicas, err := table.AppendReplicas(buffer[:0], consistent.String("user:42"), len(buffer))
	if err != nil {
		log.Fatal(err)
	}
	for _, i := range replicas {
		fmt.Print(nodes[i].Name, " ")
	}
	// Output:
	// b e c
}

func ExampleTree() {
	nodes := make([]consistent.Node, 100000)
	for i := range nodes {
		nodes[i] = consistent.Node{Name: fmt.Sprint("disk-", i), Weight: 1}
	}
	tree, err := rendezvous.NewTree(nodes)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(nodes[tree.Lookup(consistent.String("block:7"))].Name)
	// Output:
	// disk-57544
}
