package ring_test

import (
	"fmt"
	"log"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/ring"
)

func Example() {
	nodes := []consistent.Node{{Name: "a", Weight: 1}, {Name: "b", Weight: 1}, {Name: "c", Weight: 2}}
	hashRing, err := ring.New(nodes, ring.Options{})
	if err != nil {
		log.Fatal(err)
	}
	key := consistent.String("user:42")
	owner := hashRing.Lookup(key)
	fmt.Println("owner:", nodes[owner].Name)

	degraded, err := hashRing.Without(owner)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("while that is down:", nodes[degraded.Lookup(key)].Name)
	// Output:
	// owner: b
	// while that is down: c
}

func ExampleDiff() {
	nodes := consistent.Nodes("a", "b", "c", "d")
	from, _ := ring.New(nodes[:3], ring.Options{Points: 2})
	to, _ := ring.New(nodes, ring.Options{Points: 2})
	for _, move := range ring.Diff(from, to) {
		fmt.Printf("%016x to %016x: %s -> %s\n", move.First, move.Last, nodes[move.From].Name, nodes[move.To].Name)
	}
	// Output:
	// 0000000000000000 to 0bfa8e4affffffff: c -> d
	// dbac1e8800000000 to f4060a0effffffff: b -> d
	// f7e22bb400000000 to ffffffffffffffff: c -> d
}

func ExampleKetama() {
	servers := []consistent.Node{{Name: "10.0.1.1:11211", Weight: 600}, {Name: "10.0.1.2:11211", Weight: 300}}
	ketama, err := ring.NewKetama(servers)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(servers[ketama.Lookup("user:42")].Name)
	// Output:
	// 10.0.1.1:11211
}
