package quiclb_test

import (
	"bytes"
	"fmt"
	"log"
	"net/netip"

	"github.com/lbctl/lbctl/quiclb"
)

func Example() {
	// This is the address under which the balancer lists this backend.
	self := netip.MustParseAddr("192.0.2.7")
	config := quiclb.Config{ServerID: quiclb.ServerID(self, quiclb.DefaultServerIDLength)}

	// For quic-go, pass quic.ConnectionIDFromBytes.
	generator, err := quiclb.NewGenerator(config, bytes.Clone)
	if err != nil {
		log.Fatal(err)
	}
	id, _ := generator.GenerateConnectionID()
	fmt.Printf("%02x %x and %d random bytes\n", id[0], id[1:5], len(id[5:]))
	// Output: 0c c0000207 and 8 random bytes
}
