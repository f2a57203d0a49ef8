package bench

import (
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// BenchmarkWire sends real frames from a packet socket through a veth to a running daemon's XDP program, and counts the
// encapsulated frames that come back. Nearly all of the time is the kernel's, in the socket and the veth. In the case
// "settled", the backends do not change. In the case "changing", one backend is drained and enabled as fast as the
// commands run.
func BenchmarkWire(b *testing.B) {
	const duration = 3 * time.Second
	sender, balancer := createWireNetwork(b)
	w := newIPv4Workload(b)
	service := w.service.Address.String()
	lbctl := mustSucceed(balancer.Host.Install(buildLbctl(b)))
	mustSucceed(lbctl.StartDaemon("--interface", "eth0"))
	mustSucceed(lbctl.Run("service", "add", service, "--mode", string(spec.IPIP), "--health", "none"))
	addArguments := []string{"backend", "add", service}
	for _, backend := range dataplanetest.AddressRange(backendAddress.Addr().String(), 100) {
		addArguments = append(addArguments, backend.String())
	}
	mustSucceed(lbctl.Run(addArguments...))

	stream := w.newPlainStream(dataplanetest.ACK)
	copy(stream.frame, mustSucceed(balancer.Link()).Attrs().HardwareAddr)
	frames := make([][]byte, defaultFlowCount)
	for i := range frames {
		frames[i] = stream.buildFrame(uint32(i))
	}
	socket := mustSucceed(sender.OpenPacketSocket())

	for _, name := range []string{"settled", "changing"} {
		b.Run(name, func(b *testing.B) {
			receivedBefore := countReceivedFrames(sender)
			deadline := time.Now().Add(duration)
			var sentCount, changeCount int
			var changer sync.WaitGroup
			changer.Go(func() {
				for ; name == "changing" && time.Now().Before(deadline); changeCount++ {
					command := []string{"drain", "enable"}[changeCount%2]
					mustSucceed(lbctl.Run("backend", command, service, backendAddress.Addr().String()))
				}
			})
			// The clock is read only once for every 1,024 frames.
			for ; sentCount%1024 != 0 || time.Now().Before(deadline); sentCount++ {
				testutil.Must(b, socket.Send(frames[sentCount%len(frames)]))
			}
			changer.Wait()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(sentCount)/duration.Seconds(), "packets/s")
			b.ReportMetric(float64(changeCount), "changes")
			b.ReportMetric(float64(countLostFrames(sender, receivedBefore+sentCount)), "lost")
		})
	}
}

// createWireNetwork connects two hosts, of which the sender is also the balancer's next hop to the backends. IPv6 is
// off and the neighbor entry is static, because any other frame on the link would be counted.
func createWireNetwork(b *testing.B) (sender, balancer netlab.Interface) {
	sender = getEth0(testutil.NewHost(b))
	balancer = getEth0(testutil.NewHost(b))
	for _, host := range []*netlab.Host{sender.Host, balancer.Host} {
		testutil.Must(b, host.SetSysctls(netlab.Sysctls{"ipv6/conf/default/disable_ipv6": "1"}))
	}
	connectInterfaces(b, sender, balancer, balancerAddress.Addr())
	testutil.Must(b, sender.AttachPassProgram())
	senderAddress := balancerAddress.Addr().Prev()
	testutil.Must(b, balancer.Host.Netlink.NeighAdd(&netlink.Neigh{
		LinkIndex:    mustSucceed(balancer.Link()).Attrs().Index,
		State:        netlink.NUD_PERMANENT,
		IP:           senderAddress.AsSlice(),
		HardwareAddr: mustSucceed(sender.Link()).Attrs().HardwareAddr,
	}))
	testutil.Must(b, balancer.Host.SetRoute(mustSucceed(backendAddress.Addr().Prefix(24)), senderAddress))
	return sender, balancer
}

func countReceivedFrames(receiver netlab.Interface) int {
	return int(mustSucceed(receiver.Link()).Attrs().Statistics.RxPackets)
}

// countLostFrames waits up to 100 ms for frames in flight, and returns expectedCount minus the number of frames that
// receiver has received.
func countLostFrames(receiver netlab.Interface, expectedCount int) int {
	const timeout, pollInterval = 100 * time.Millisecond, time.Millisecond
	deadline := time.Now().Add(timeout)
	for countReceivedFrames(receiver) < expectedCount && time.Now().Before(deadline) {
		time.Sleep(pollInterval)
	}
	return expectedCount - countReceivedFrames(receiver)
}
