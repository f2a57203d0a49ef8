package modulo_test

import (
	"fmt"
	"log"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/modulo"
)

// Adding a fourth node moves eight of the keys from 1 to 10.
func Example() {
	threeNodes, err := modulo.New(consistent.Nodes("a", "b", "c"))
	if err != nil {
		log.Fatal(err)
	}
	fourNodes, err := modulo.New(consistent.Nodes("a", "b", "c", "d"))
	if err != nil {
		log.Fatal(err)
	}
	for key := consistent.Key(1); key <= 10; key++ {
		if threeNodes.Lookup(key) == fourNodes.Lookup(key) {
			fmt.Println("key", key, "stays")
		}
	}
	// Output:
	// key 1 stays
	// key 2 stays
}
