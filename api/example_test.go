package api_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/api"
)

// This example adds a service, and then a backend.
func Example() {
	client := api.NewClient("/run/lbctl/lbctl.sock")
	addService := api.Change{
		Action:   api.AddService,
		Service:  "203.0.113.1:80/tcp",
		Settings: api.Patch{Name: new("web"), Mode: new(api.IPIP)},
	}
	addBackend := api.Change{
		Action:   api.AddBackends,
		Service:  "web",
		Backends: []api.Endpoint{{Addr: netip.MustParseAddr("192.0.2.1")}},
	}
	for _, change := range []api.Change{addService, addBackend} {
		result, err := client.Change(context.Background(), change)
		if err != nil {
			log.Fatal(err)
		}
		// Each flow hashes to a slot. ShareMoved is the fraction of the slots that changed their backend.
		fmt.Printf("%s moved %.0f%% of the slots\n", result.Action, 100*result.ShareMoved)
	}
}

func ExampleError() {
	client := api.NewClient("/run/lbctl/lbctl.sock")
	// Resizing the hash table rehashes the established connections, so the daemon requires Force.
	change := api.Change{Action: api.SetService, Service: "web", Settings: api.Patch{Slots: new(10007)}}
	_, err := client.Change(context.Background(), change)
	if failure, ok := errors.AsType[*api.Error](err); ok && failure.Code == api.CodeDisruptiveChange {
		fmt.Println("repeat the change with Force during a maintenance window:", failure.Message)
	} else if err != nil {
		log.Fatal(err)
	}
}

func ExampleClient_Follow() {
	client := api.NewClient("/run/lbctl/lbctl.sock")
	for event, err := range client.Follow(context.Background(), 0) {
		if err != nil && !errors.Is(err, api.ErrUnreachable) {
			log.Fatal(err)
		}
		if event.Message == "backend.down" {
			fmt.Println(event.Attrs["backend"], "is down:", event.Attrs["reason"])
		}
	}
}

func ExampleNewHealth() {
	check := api.NewHealth(api.HTTPCheck, api.Duration(5*time.Second))
	fmt.Println(check.Path, check.Status, check.Timeout)
	// Output: / 200-399 3.5s
}
