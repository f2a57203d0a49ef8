package consistent_test

import (
	"fmt"
	"log"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/rendezvous"
)

func Example() {
	nodes := consistent.Nodes("cache-a", "cache-b", "cache-c")
	// Every algorithm implements Picker.
	var picker consistent.Picker
	picker, err := rendezvous.New(nodes)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(nodes[picker.Lookup(consistent.String("user:42"))].Name)
	fmt.Println(nodes[picker.Lookup(consistent.Bytes([]byte("user:42")))].Name)
	fmt.Println(nodes[picker.Lookup(consistent.Uint64(42))].Name)
	// Output:
	// cache-b
	// cache-b
	// cache-a
}

func ExampleValidate() {
	fmt.Println(consistent.Validate(consistent.Nodes("cache-a", "cache-a")))
	// Output: duplicate node "cache-a"
}
