package bench

import (
	"fmt"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
)

// A workload (workload_linux_test.go) is a service with 100 backends and a flow to it, in one IP version. A setUpFunc
// installs a variant of that service.
//
// Each flow hashes to a slot of the service's lookup table. A settled slot needs no flow table lookup. A slot whose
// backend has just changed is adopting, and records its flows in the flow table. With the tracking policy "always",
// every slot does so.

// BenchmarkPacketAtScale measures the CPU time per packet with many services, backends, flows or changed slots. Each
// case differs in one of these dimensions from the case ipv4/plain of [BenchmarkPacket].
func BenchmarkPacketAtScale(b *testing.B) {
	const minMaxFlows = 1 // This flow table size suffices for the cases that track no flows.
	w := newIPv4Workload(b)
	runCase := func(name string, stream packetStream, maxFlows int, setUp setUpFunc) {
		w.runCase(b, packetCase{name, stream, xdp.VerdictTransmit, setUp}, maxFlows)
	}
	ack := w.newPlainStream(dataplanetest.ACK)

	for _, count := range []int{1, 16, spec.MaxServices} {
		runCase(fmt.Sprint("services=", count), ack, minMaxFlows, installAfterCopies(count-1))
	}
	for _, count := range []int{2, 100, spec.MaxBackends} {
		runCase(fmt.Sprint("backends=", count), ack, minMaxFlows, installEdited(func(service *spec.Service) {
			*service = newIPIPService(b, service.Address.String(), "10.0.0.1", count)
		}))
	}
	// Adding a backend to 100 others moves 1% of the slots.
	installWithFewSlotsAdopting := func(fixture *dataplanetest.Fixture, service spec.Service) func() {
		return installUnchanged(fixture, w.installAndAddBackend(fixture, service))
	}
	for _, isSkewed := range []bool{false, true} {
		stream := ack
		stream.flowCount = 1 << 20
		stream.isSkewed = isSkewed
		prefix := fmt.Sprintf("1M-flows/skewed=%t/", isSkewed)
		runCase(prefix+"settled", stream, minMaxFlows, installUnchanged)
		runCase(prefix+"1%-adopting", stream, loader.DefaultMaxFlows, installWithFewSlotsAdopting)
		runCase(prefix+"all-adopting", stream, loader.DefaultMaxFlows, w.installWithAllSlotsAdopting)
		runCase(prefix+"always", stream, loader.DefaultMaxFlows, installEdited(trackAlways))
		runCase(prefix+"table-full", stream, 100_000, w.installWithAllSlotsAdopting)
	}
}

// installAfterCopies returns a setUpFunc that first installs copyCount copies of the service under other VIPs. The
// measured service is then the last one in its chain of the XDP program's hash table of services.
func installAfterCopies(copyCount int) setUpFunc {
	return func(fixture *dataplanetest.Fixture, service spec.Service) func() {
		planned := fixture.MustPlan(service)
		for _, vip := range dataplanetest.AddressRange("100.64.0.1", copyCount) {
			planned.Address.VIP = vip
			fixture.Must(fixture.Services.Install(planned))
		}
		return installUnchanged(fixture, service)
	}
}

// BenchmarkTwoCores measures the packet rate of two cores relative to that of one. Each core has its own flows in the
// shared flow table. The cost of generating the packets is included, because the cores also contend while they generate
// packets.
func BenchmarkTwoCores(b *testing.B) {
	if runtime.NumCPU() < 2 {
		b.Skip("this benchmark needs two cores")
	}
	w := newIPv4Workload(b)
	for _, tracking := range []spec.Tracking{spec.OnDemand, spec.Always} {
		b.Run(string(tracking), func(b *testing.B) {
			fixture := dataplanetest.New(b, loader.DefaultMaxFlows)
			w.service.Tracking = tracking
			fixture.MustInstall(w.service)
			generators := make([]packetGenerator, 2)
			for core := range generators {
				stream := w.newPlainStream(dataplanetest.ACK)
				stream.frame[stream.addressOffset-1] += byte(core) // Each core gets its own client network.
				generators[core] = newPacketGenerator(b, fixture.Loader.Program(), stream)
				generators[core].sendPackets(defaultFlowCount)
			}
			var speedups []float64
			for range minRoundCount {
				speedups = append(speedups, measureTotalRate(b, generators)/measureTotalRate(b, generators[:1]))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(computeMedian(speedups), "x-one-core")
		})
	}
}

// measureTotalRate runs each of generators on its own core, and returns the sum of their packets per second.
func measureTotalRate(b *testing.B, generators []packetGenerator) (totalRate float64) {
	const packetCount = 1 << 22
	var group sync.WaitGroup
	rates := make([]float64, len(generators))
	for core, generator := range generators {
		group.Go(func() {
			runtime.LockOSThread() // The thread is never unlocked, so it exits and its CPU affinity is not reused.
			var affinity unix.CPUSet
			affinity.Set(core)
			if err := unix.SchedSetaffinity(0, &affinity); err != nil {
				b.Errorf("pin the thread to core %d: %v", core, err)
			}
			cpuTime, _ := generator.sendPackets(packetCount)
			rates[core] = packetCount / cpuTime.Seconds()
		})
	}
	group.Wait()
	for _, rate := range rates {
		totalRate += rate
	}
	return totalRate
}
