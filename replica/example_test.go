package replica_test

import (
	"fmt"
	"log"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/replica"
	"github.com/lbctl/lbctl/ring"
)

func Example() {
	var nodes []consistent.Node
	for _, name := range []string{"a1", "a2", "b1", "b2", "c1", "c2"} {
		nodes = append(nodes, consistent.Node{Name: name, Weight: 1, Zone: name[:1]})
	}
	hashRing, _ := ring.New(nodes, ring.Options{})
	quorum := replica.Quorum{N: 3, R: 2, W: 2}
	placement, err := replica.New(nodes, hashRing, quorum.N)
	if err != nil {
		log.Fatal(err)
	}
	key := consistent.String("cart:42")
	list := placement.Append(nil, key)

	outage, err := placement.Outage(list[0], list[1])
	if err != nil {
		log.Fatal(err)
	}
	for _, entry := range outage.Append(nil, key) {
		fmt.Println("the copy of", nodes[entry.Home].Name, "goes to", nodes[entry.Node].Name)
	}
	fmt.Printf("strict: %+v\n", quorum.Strict(outage.Reach(key)))
	fmt.Printf("sloppy: %+v\n", quorum.Sloppy(outage.Reach(key)))
	// Output:
	// the copy of a2 goes to a1
	// the copy of c2 goes to c1
	// the copy of b2 goes to b2
	// strict: {Read:false Write:false}
	// sloppy: {Read:true Write:true}
}

func ExampleQuorum_Overlaps() {
	fmt.Println(replica.Quorum{N: 3, R: 2, W: 2}.Overlaps(), replica.Quorum{N: 3, R: 1, W: 2}.Overlaps())
	// Output: true false
}
