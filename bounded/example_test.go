package bounded_test

import (
	"fmt"
	"log"

	"github.com/lbctl/lbctl/bounded"
	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/rendezvous"
)

func Example() {
	nodes := consistent.Nodes("a", "b", "c", "d")
	table, _ := rendezvous.New(nodes)
	balancer, err := bounded.New(nodes, table, 1.25)
	if err != nil {
		log.Fatal(err)
	}
	// Of 400 concurrent requests for one video, no cache gets more than 1.25 × 100.
	for range 400 {
		balancer.Acquire(consistent.String("/viral.mp4")) // A server would release the node after the request.
	}
	fmt.Println(balancer.AppendLoads(nil))
	// Output:
	// [125 125 125 25]
}
