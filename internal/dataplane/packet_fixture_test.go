//go:build linux

package dataplane_test

import (
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// This file holds the fixtures of the tests that run single frames through the XDP program. The data plane is that
// program and its BPF maps. A service's forwarding mode is l2 (MAC rewriting), ipip (IP in IP), gue (Generic UDP
// Encapsulation) or nat. The fixture's Observations simulate the host's next hops, path MTUs and local addresses.

// A forwardingKind is a forwarding mode, with the IP versions of the VIP and of the backends.
type forwardingKind struct {
	mode                           spec.Mode
	vipIPVersion, backendIPVersion int
	// overhead is the number of bytes that encapsulation adds.
	overhead int
}

// dsrKinds lists every kind of direct server return (DSR), which is every mode except nat.
var dsrKinds = []forwardingKind{
	{spec.L2, 4, 4, 0}, {spec.L2, 6, 6, 0},
	{spec.IPIP, 4, 4, 20}, {spec.IPIP, 6, 4, 20}, {spec.IPIP, 4, 6, 40}, {spec.IPIP, 6, 6, 40},
	{spec.GUE, 4, 4, 32}, {spec.GUE, 6, 4, 32}, {spec.GUE, 4, 6, 52}, {spec.GUE, 6, 6, 52},
}

func (k forwardingKind) String() string {
	return fmt.Sprintf("%s/IPv%d_to_IPv%d", k.mode, k.vipIPVersion, k.backendIPVersion)
}

// These predicates select the kinds that a packetTest applies to.

func isAnyKind(forwardingKind) bool       { return true }
func isL2(k forwardingKind) bool          { return k.mode == spec.L2 }
func isTunnel(k forwardingKind) bool      { return k.mode != spec.L2 }
func hasIPv4VIP(k forwardingKind) bool    { return k.vipIPVersion == 4 }
func hasIPv6VIP(k forwardingKind) bool    { return k.vipIPVersion == 6 }
func isGUEOverIPv6(k forwardingKind) bool { return k.mode == spec.GUE && k.backendIPVersion == 6 }
func isIPv4InIPv4(k forwardingKind) bool  { return hasIPv4VIP(k) && isSameFamilyIPIP(k) }
func isSameFamilyIPIP(k forwardingKind) bool {
	return k.mode == spec.IPIP && k.vipIPVersion == k.backendIPVersion
}

const packetTestMaxFlows = 8192

// A packetDataplane is a data plane in which each service has its own backends. The destination MAC address of an
// output frame therefore identifies the service that forwarded it.
type packetDataplane struct {
	sharedFixture
	services      map[spec.Address]spec.Service
	backendsByMAC map[[6]byte]spec.BackendKey
	// vipCount and poolCount count the VIPs and backend pools created so far. They determine the addresses of the next
	// VIP and of the next backend pool.
	vipCount, poolCount int
}

func newPacketDataplane(t *testing.T, maxFlows int) *packetDataplane {
	t.Helper()
	return wrapSharedFixture(newSharedFixture(t, maxFlows, 1))
}

// wrapSharedFixture returns a packetDataplane without services that uses fixture.
func wrapSharedFixture(fixture sharedFixture) *packetDataplane {
	return &packetDataplane{
		sharedFixture: fixture,
		services:      map[spec.Address]spec.Service{},
		backendsByMAC: map[[6]byte]spec.BackendKey{},
	}
}

func (d *packetDataplane) installService(service spec.Service) {
	d.MustInstall(service)
	d.services[service.Address] = service
	for _, backend := range service.Endpoints() {
		mac := d.Observations.NextHops[backend.Addr].MAC
		d.backendsByMAC[mac] = spec.BackendKey{Service: service.Address, Backend: backend}
	}
}

// decodeForwardedFrame decodes a frame for a backend, and also returns the service that the backend belongs to.
func (d *packetDataplane) decodeForwardedFrame(data []byte) (delivery, spec.Address, error) {
	frame, err := decodeEthernet(data)
	if err != nil {
		return delivery{}, spec.Address{}, err
	}
	key, isKnown := d.backendsByMAC[frame.destinationMAC]
	if !isKnown {
		return delivery{}, spec.Address{}, fmt.Errorf("no backend has the next hop %x", frame.destinationMAC)
	}
	backend := key.Backend.Addr
	delivered, err := decodeDelivery(frame, d.services[key.Service], backend, d.Observations.NextHops[backend])
	return delivered, key.Service, err
}

// A packetFixture is one VIP of one forwardingKind, with a TCP service on port 80 and a UDP service on port 53.
type packetFixture struct {
	*packetDataplane
	forwardingKind
	t                      *testing.T
	vip                    netip.Addr
	tcpService, udpService spec.Service
}

// addVIP installs the services of a new VIP. The address after that VIP stays unused.
func (d *packetDataplane) addVIP(t *testing.T, kind forwardingKind) *packetFixture {
	t.Helper()
	d.vipCount++
	host := 2 * d.vipCount
	f := &packetFixture{packetDataplane: d, forwardingKind: kind, t: t}
	f.vip = netip.AddrFrom4([4]byte{203, 0, byte(113 + host>>8), byte(host)})
	if kind.vipIPVersion == 6 {
		f.vip = netip.MustParseAddr(fmt.Sprintf("2001:db8:f::%x", host))
	}
	f.tcpService = f.addService("80/tcp")
	f.udpService = f.addService("53/udp")
	return f
}

// A packetTest runs once for each of dsrKinds that appliesTo accepts, each time on a new VIP.
type packetTest struct {
	name      string
	appliesTo func(forwardingKind) bool
	run       func(*packetFixture)
}

// runPacketTests runs tests in order, on one data plane whose clock is stopped. It marks t as parallel.
func runPacketTests(t *testing.T, tests []packetTest) {
	t.Parallel()
	d := newPacketDataplane(t, packetTestMaxFlows)
	for _, test := range tests {
		for _, kind := range dsrKinds {
			if test.appliesTo(kind) {
				d.runSubtest(t, test.name+"/"+kind.String(), func(t *testing.T) { test.run(d.addVIP(t, kind)) })
			}
		}
	}
}

// addService installs a service on the VIP, with four new backends.
func (f *packetFixture) addService(portsAndProtocol string) spec.Service {
	f.t.Helper()
	f.poolCount++
	firstBackend := fmt.Sprintf("10.%d.%d.1", f.poolCount/256, f.poolCount%256)
	if f.backendIPVersion == 6 {
		firstBackend = fmt.Sprintf("2001:db8:b::%x:1", f.poolCount)
	}
	address := fmt.Sprintf(selectByFamily(f.vip, "%s:%s", "[%s]:%s"), f.vip, portsAndProtocol)
	service := dataplanetest.NewService(f.t, address, dataplanetest.AddressRange(firstBackend, 4)...)
	service.Mode = f.mode
	service.Slots = 1021 // The lookup table is smaller than the default, so it is faster to build.
	f.installService(service)
	return service
}

func (f *packetFixture) listServices() []spec.Service {
	return []spec.Service{f.tcpService, f.udpService}
}

// reinstallServices applies changes in f.Observations to the TCP and UDP services.
func (f *packetFixture) reinstallServices() {
	for _, service := range f.listServices() {
		f.installService(service)
	}
}

// editNextHops applies edit to the next hop of every backend of the TCP and UDP services.
func (f *packetFixture) editNextHops(edit func(*plan.NextHop)) {
	for _, service := range f.listServices() {
		for _, backend := range service.BackendAddresses() {
			nextHop := f.Observations.NextHops[backend]
			edit(&nextHop)
			f.Observations.NextHops[backend] = nextHop
		}
	}
	f.reinstallServices()
}

const jumboMTU = 9000

func (f *packetFixture) enableJumboFrames() {
	f.editNextHops(func(nextHop *plan.NextHop) { nextHop.MTU = jumboMTU })
}

// setVIPLocal sets whether the VIP is one of the host's own addresses.
func (f *packetFixture) setVIPLocal(isLocal bool) {
	f.Observations.LocalVIPs[f.vip] = isLocal
	f.reinstallServices()
}

// drainAllExcept installs and returns a copy of service in which every backend is draining, except the one whose
// address is active.
func (f *packetFixture) drainAllExcept(service spec.Service, active netip.Addr) spec.Service {
	f.t.Helper()
	service, err := service.Update(service.Endpoints(), func(backend *spec.Backend) {
		backend.Drain = backend.Address.Addr != active
	})
	f.Must(err)
	f.installService(service)
	return service
}

// installWithout installs a copy of service from which the given backends are removed.
func (f *packetFixture) installWithout(service spec.Service, backends ...netip.Addr) {
	for _, backend := range backends {
		service = service.Remove([]spec.Endpoint{{Addr: backend}})
	}
	f.installService(service)
}

// getInnerMTU returns the size of the largest client packet that fits the default link after encapsulation.
func (f *packetFixture) getInnerMTU() int { return dataplanetest.LinkMTU - f.overhead }

func (f *packetFixture) getTCPFlow(index int) dataplanetest.Flow {
	return dataplanetest.NewFlow(f.tcpService.Address, index)
}

func (f *packetFixture) getUDPFlow(index int) dataplanetest.Flow {
	return dataplanetest.NewFlow(f.udpService.Address, index)
}

// getFlows returns the TCP flow and the UDP flow that have the given index.
func (f *packetFixture) getFlows(index int) []dataplanetest.Flow {
	return []dataplanetest.Flow{f.getTCPFlow(index), f.getUDPFlow(index)}
}

// getFlowToPort returns a flow to the given port of the VIP. That port need not belong to a service.
func (f *packetFixture) getFlowToPort(protocol spec.Protocol, port uint16) dataplanetest.Flow {
	return dataplanetest.Flow{Client: f.getTCPFlow(0).Client, VIP: netip.AddrPortFrom(f.vip, port), Protocol: protocol}
}

// getClient returns the client address of the flows whose index is below dataplanetest.FlowsPerClient.
func (f *packetFixture) getClient() netip.Addr { return f.getTCPFlow(0).Client.Addr() }

// newPing returns an echo request from the client to the VIP.
func (f *packetFixture) newPing(idAndSequence uint32, data []byte) ipPacket {
	return icmpEchoRequest.newPacket(f.getClient(), f.vip, idAndSequence, data)
}

func hasBackend(service spec.Service, backend netip.Addr) bool {
	return slices.Contains(service.BackendAddresses(), backend)
}

// pinToOneCPU keeps the calling test on one CPU, because the program's rate limits and event queues are per CPU.
func pinToOneCPU(t *testing.T) {
	t.Helper()
	runtime.LockOSThread() // The thread is never unlocked, so it exits with the test's goroutine.
	var allowed, selected unix.CPUSet
	testutil.Must(t, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; selected.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			selected.Set(cpu)
		}
	}
	testutil.Must(t, unix.SchedSetaffinity(0, &selected))
}
