//go:build linux

package servicemap_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. A slot is adopting or holding while it
// keeps existing flows on an earlier owner. A page is a BPF map that holds the slots and backend records of several
// services. Backend records are allocated in groups.

var (
	backendA = dataplanetest.BackendA
	backendB = dataplanetest.BackendB
	backendC = dataplanetest.BackendC
)

func newFixture(t *testing.T) *dataplanetest.Fixture {
	t.Helper()
	return dataplanetest.NewDeterministic(t, 30_000, 1)
}

// expectPlannedOwner sends a SYN for the given flow, checks that it goes to the planned owner of the slot that the Go
// implementation of the flow hash selects, and returns that backend.
func expectPlannedOwner(
	t *testing.T, f *dataplanetest.Fixture, planned plan.Service, flow dataplanetest.Flow,
) netip.Addr {
	t.Helper()
	slotIndex := f.ReadSlot(planned.Address, flow).Index
	actual := f.SendPacket(flow, dataplanetest.SYN)
	if expected := planned.SlotOwner(slotIndex); actual != expected.Addr {
		t.Fatalf("flow %v went to %s, but the owner of its slot %d is %s", flow, actual, slotIndex, expected)
	}
	return actual
}

// newRandomFlow returns a flow from a random unicast client to a random port of the service's VIP.
func newRandomFlow(random *rand.Rand, service spec.Address) dataplanetest.Flow {
	addressBytes := service.VIP.AsSlice()
	for i := range addressBytes {
		addressBytes[i] = byte(random.Uint32())
	}
	addressBytes[0] = 1 + addressBytes[0]%126
	client, _ := netip.AddrFromSlice(addressBytes)
	return dataplanetest.Flow{
		Client:   netip.AddrPortFrom(client, uint16(1+random.IntN(65535))),
		VIP:      netip.AddrPortFrom(service.VIP, uint16(1+random.IntN(65535))),
		Protocol: service.Protocol,
	}
}

func TestFlowHashMatchesBetweenCAndGo(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	random := rand.New(rand.NewPCG(1, 1))
	backends := dataplanetest.AddressRange("10.0.0.1", spec.MaxBackends)
	formats := []string{"203.0.113.%d:*/tcp", "203.0.113.%d:*/udp", "[2001:db8::%d]:*/tcp", "[2001:db8:%d::1]:*/udp"}
	for i, format := range formats {
		for j, affinity := range []spec.Affinity{spec.ByFlow, spec.ByClient} {
			service := dataplanetest.NewService(t, fmt.Sprintf(format, 1+2*i+j), backends...)
			service.Slots = 4099
			service.Affinity = affinity
			service.Tracking = spec.OnDemand
			// In this table nearby slots have different owners, so a small error in the hash changes the backend.
			planned := f.MustPlan(service)
			planned.Slots = spec.MaxSlots
			planned.Owners = make([]uint16, spec.MaxSlots)
			for index := range planned.Owners {
				planned.Owners[index] = uint16(1 + index%len(backends))
			}
			f.Must(f.Services.Install(planned))

			for range 2000 {
				expectPlannedOwner(t, f, planned, newRandomFlow(random, service.Address))
			}
		}
	}
}

func TestChangingLargestServiceKeepsConnections(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	newLargestService := func(firstBackend string) spec.Service {
		backends := dataplanetest.AddressRange(firstBackend, spec.MaxBackends)
		service := dataplanetest.NewService(t, dataplanetest.TCPAddress, backends...)
		service.Slots = spec.MaxSlots
		return service
	}
	useJumpHash := spec.Patch{Hash: new(spec.Jump)}

	planned := f.MustInstall(newLargestService("10.0.0.1"))
	address := planned.Address
	connectionBackends := make([]netip.Addr, 10_000)
	for i := range connectionBackends {
		connectionBackends[i] = expectPlannedOwner(t, f, planned, dataplanetest.NewFlow(address, i))
	}

	f.MustInstall(newLargestService("10.0.0.1").Patched(useJumpHash))
	f.Restart()
	f.FinishMaintenance()
	for i, expected := range connectionBackends {
		if actual := f.SendPacket(dataplanetest.NewFlow(address, i), dataplanetest.ACK); actual != expected {
			t.Fatalf("connection %d moved from %s to %s", i, expected, actual)
		}
	}

	// Each of these changes replaces every backend.
	for _, firstBackend := range []string{"10.1.0.1", "10.2.0.1"} {
		planned = f.MustInstall(newLargestService(firstBackend).Patched(useJumpHash))
		for i := range connectionBackends {
			expectPlannedOwner(t, f, planned, dataplanetest.NewFlow(address, i))
		}
	}
	if state := f.ReadState(address); len(state.Backends) != spec.MaxBackends || state.Adopting != 0 {
		t.Errorf("got %d backends and %d adopting slots, expected %d and 0",
			len(state.Backends), state.Adopting, spec.MaxBackends)
	}
}

func TestMaximumNumberOfServicesKeepSeparateBackends(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	// Each VIP has four services: TCP and UDP on two ports.
	vipsByFamily := [][]netip.Addr{
		dataplanetest.AddressRange("203.0.0.1", spec.MaxServices/8),
		dataplanetest.AddressRange("2001:db8::1", spec.MaxServices/8),
	}
	backends := dataplanetest.AddressRange("10.0.0.1", 2*spec.MaxServices)
	plans := make([]plan.Service, spec.MaxServices)
	for i := range plans {
		vipAndPort := netip.AddrPortFrom(vipsByFamily[i%2][i/8], uint16(80+i/2%2))
		protocol := []string{"tcp", "udp"}[i/4%2]
		service := dataplanetest.NewService(t, vipAndPort.String()+"/"+protocol, backends[2*i:][:2]...)
		service.Slots = 7
		plans[i] = f.MustPlan(service)
	}
	// Half of the pages are reserved in advance, and the others are created on demand.
	f.Must(f.Services.Reserve(plans[:len(plans)/2]))
	for _, planned := range plans {
		f.Must(f.Services.Install(planned))
	}
	excess := f.MustPlan(dataplanetest.NewService(t, dataplanetest.TCPAddress, backendA))
	if err := f.Services.Install(excess); !errors.Is(err, servicemap.ErrCapacityExhausted) {
		t.Errorf("installing service %d returned %v, expected ErrCapacityExhausted", spec.MaxServices+1, err)
	}

	f.Restart()
	f.Services.Remove(plans[100].Address)
	f.Must(f.Services.Install(excess))
	plans[100] = excess
	for i, planned := range plans {
		expectPlannedOwner(t, f, planned, dataplanetest.NewFlow(planned.Address, i))
	}
}

// The first service's second group of backends is allocated in the last service's page. Installing the first service
// therefore reads that page while it is modifying its own slots in another.
func TestGrowingUnusedServiceDoesNotAffectAnotherPage(t *testing.T) {
	t.Parallel()
	const connectionCount = 200
	f := newFixture(t)
	var addresses []spec.Address
	for _, vip := range dataplanetest.AddressRange("203.0.113.1", bpf.GroupsPerPage) {
		addresses = append(addresses, f.MustInstall(dataplanetest.NewService(t, vip.String()+":80", backendA)).Address)
	}
	first := addresses[0]
	last := addresses[len(addresses)-1]
	for i := range connectionCount {
		f.SendPacket(dataplanetest.NewFlow(last, i), dataplanetest.SYN)
	}
	f.MustInstall(dataplanetest.NewService(t, last.String(), backendA, backendB))

	manyBackends := dataplanetest.AddressRange("192.0.2.1", bpf.BackendsPerGroup)
	f.MustInstall(dataplanetest.NewService(t, first.String(), manyBackends...))
	for i := range connectionCount {
		if actual := f.SendPacket(dataplanetest.NewFlow(last, i), dataplanetest.ACK); actual != backendA {
			t.Fatalf("connection %d moved from %s to %s", i, backendA, actual)
		}
	}
	if state := f.ReadState(first); state.Adopting != 0 || state.Holding != 0 {
		t.Errorf("the unused service has %d adopting and %d holding slots, expected 0", state.Adopting, state.Holding)
	}
}
