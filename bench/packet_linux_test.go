package bench

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/decap"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// BenchmarkPacket measures the XDP program's CPU time per packet on each of its code paths. Each case sends 16,384
// flows to a service in mode ipip (IP in IP), unless its name says otherwise.
//
// A workload (workload_linux_test.go) is a service with 100 backends and a flow to it, in one IP version. A setUpFunc
// installs a variant of that service, and may return a function to call before each round of packets.
func BenchmarkPacket(b *testing.B) {
	const transmit = xdp.VerdictTransmit
	useGUE := installEdited(func(s *spec.Service) { s.Mode = spec.GUE })
	for _, w := range listWorkloads(b) {
		ack := w.newPlainStream(dataplanetest.ACK)
		firstFragments := w.newFragmentStream(0, 0)
		// The entry that a first fragment creates expires, so each round sends that fragment again.
		installForLaterFragment := func(fixture *dataplanetest.Fixture, service spec.Service) func() {
			fixture.MustInstall(service)
			return func() { fixture.RunFrame(firstFragments.frame) }
		}
		w.runCases(b, []packetCase{
			{"plain", ack, transmit, installUnchanged},
			{"l2", ack, transmit, installEdited(func(s *spec.Service) { s.Mode = spec.L2 })},
			{"gue", ack, transmit, useGUE},
			{"client-affinity", ack, transmit, installEdited(func(s *spec.Service) { s.Affinity = spec.ByClient })},
			{"port-range", ack, transmit, installEdited(func(s *spec.Service) { s.Address.Ports = spec.AllPorts })},
			{"no-vip", ack, xdp.VerdictPass, installEdited(moveToOtherVIP)},
			{"tracking-always", ack, transmit, installEdited(trackAlways)},
			{"all-adopting", ack, transmit, w.installWithAllSlotsAdopting},
			{"other-interface", ack, xdp.VerdictRedirect, installOnOtherInterface},
			{"vlan", w.newVLANStream(), transmit, installUnchanged},
			{"options", w.newOptionsStream(), transmit, installUnchanged},
			{"first-fragment", firstFragments, transmit, installUnchanged},
			{"gue-long-fragment", w.newFragmentStream(0, 1300), transmit, useGUE},
			{"later-fragment", packetStream{frame: w.newFragmentStream(8, 0).frame}, transmit, installForLaterFragment},
			{"icmp-error", w.newICMPErrorStream(), transmit, installUnchanged},
			{"ping", w.newPingStream(), transmit, installUnchanged},
		})
	}
}

func moveToOtherVIP(service *spec.Service) { service.Address.VIP = service.Address.VIP.Next() }

// trackAlways makes service record every flow in the flow table. By default, a TCP service does so only after a change
// of backends.
func trackAlways(service *spec.Service) { service.Tracking = spec.Always }

// installOnOtherInterface is a setUpFunc that routes all backends through an interface other than the ingress one.
func installOnOtherInterface(fixture *dataplanetest.Fixture, service spec.Service) func() {
	for _, backend := range service.BackendAddresses() {
		nextHop := dataplanetest.DefaultNextHop(backend)
		nextHop.Interface++
		fixture.Observations.NextHops[backend] = nextHop
	}
	return installUnchanged(fixture, service)
}

// installAndAddBackend installs service, sends it a packet, and returns a copy of service with one more backend. The
// packet is needed because a service that has had no traffic tracks no flows after a change of backends.
func (w workload) installAndAddBackend(fixture *dataplanetest.Fixture, service spec.Service) spec.Service {
	fixture.MustInstall(service)
	fixture.SendPacket(w.flow, dataplanetest.ACK)
	lastBackend := service.Backends[len(service.Backends)-1].Address.Addr
	return mustSucceed(service.Add([]spec.Endpoint{{Addr: lastBackend.Next()}}, nil))
}

// installWithAllSlotsAdopting is a setUpFunc that drains all backends in favor of a new one. Every slot of the
// service's lookup table is then adopting, which means that it has changed backend and records its flows in the flow
// table.
func (w workload) installWithAllSlotsAdopting(fixture *dataplanetest.Fixture, service spec.Service) func() {
	extended := w.installAndAddBackend(fixture, service)
	drained := mustSucceed(extended.Update(service.Endpoints(), func(b *spec.Backend) { b.Drain = true }))
	return installUnchanged(fixture, drained)
}

// BenchmarkDecap measures the CPU time per packet of the XDP program that decapsulates packets on a backend.
func BenchmarkDecap(b *testing.B) {
	trustedSources := []netip.Prefix{
		netip.PrefixFrom(dataplanetest.Source4, 24), netip.PrefixFrom(dataplanetest.Source6, 64),
	}
	for _, w := range listWorkloads(b) {
		for _, mode := range []spec.Mode{spec.IPIP, spec.GUE} {
			b.Run(w.name+"/"+string(mode), func(b *testing.B) {
				balancer := dataplanetest.New(b, 1)
				w.service.Mode = mode
				balancer.MustInstall(w.service)
				_, encapsulated := balancer.RunFrame(w.flow.BuildFrame(dataplanetest.ACK, payloadSize))

				objects := mustSucceed(decap.Load(trustedSources, ""))
				defer objects.Close()
				// The program looks up routes in the network namespace of the thread that runs it.
				testutil.Must(b, testutil.NewHost(b).RunInNamespace(func() error {
					measurePacketCost(b, objects.LbctlDecap, packetStream{frame: encapsulated}, xdp.VerdictPass, nil)
					return nil
				}))
				var countsByCPU []uint64
				testutil.Must(b, objects.Outcomes.Lookup(bpf.DecapOutcomeOUTCOME_DECAPSULATED, &countsByCPU))
				if slices.Max(countsByCPU) == 0 {
					b.Fatal("no packet was decapsulated")
				}
			})
		}
	}
}
