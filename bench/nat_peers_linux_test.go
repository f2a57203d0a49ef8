package bench

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

var (
	natRoundCount    = flag.Int("nat.rounds", 5, "number of measurements of each balancer in BenchmarkNATPeers")
	natRoundDuration = flag.Duration("nat.time", 5*time.Second, "duration of each measurement in BenchmarkNATPeers")
)

// portReuseSysctls keeps a host that opens many connections from running out of ephemeral ports.
var portReuseSysctls = netlab.Sysctls{"ipv4/ip_local_port_range": "1024 65535", "ipv4/tcp_tw_reuse": "1"}

var forwardingSysctls = netlab.Sysctls{"ipv4/ip_forward": "1"}

// A natTopology is a client and an nginx backend, connected directly or through a balancer with two interfaces.
type natTopology struct {
	name                      string
	client, balancer, backend *netlab.Host
	// target is the address to which the client connects.
	target netip.AddrPort
}

// newNATTopology creates a topology, and configures its balancer with setUpBalancer. If that is nil, the client is
// connected directly to the backend.
func newNATTopology(b *testing.B, name string, setUpBalancer func(*testing.B, *natTopology)) *natTopology {
	topology := &natTopology{name: name, client: testutil.NewHost(b), backend: testutil.NewHost(b)}
	testutil.Must(b, topology.client.SetSysctls(portReuseSysctls))
	if setUpBalancer == nil {
		topology.target = backendAddress
		connectInterfaces(b, getEth0(topology.client), getEth0(topology.backend), backendAddress.Addr())
	} else {
		topology.target = balancerAddress
		topology.balancer = testutil.NewHost(b)
		backendSide := netlab.Interface{Host: topology.balancer, Name: "eth1"}
		connectInterfaces(b, getEth0(topology.client), getEth0(topology.balancer), balancerAddress.Addr())
		connectInterfaces(b, backendSide, getEth0(topology.backend), backendAddress.Addr())
	}
	testutil.StartNginx(b, topology.backend, backendAddress.Port())
	if setUpBalancer != nil {
		setUpBalancer(b, topology)
	}
	return topology
}

// writeConfigFile writes a temporary file and returns its path.
func writeConfigFile(b *testing.B, format string, args ...any) string {
	path := filepath.Join(b.TempDir(), "config")
	testutil.Must(b, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
	return path
}

// setUpRouting makes the balancer's host a plain IP router.
func setUpRouting(b *testing.B, topology *natTopology) {
	defaultRoute := netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	topology.target = backendAddress
	testutil.Must(b, topology.balancer.SetSysctls(forwardingSysctls))
	testutil.Must(b, topology.client.SetRoute(defaultRoute, balancerAddress.Addr()))
	testutil.Must(b, topology.backend.SetRoute(defaultRoute, backendAddress.Addr().Prev()))
}

func setUpNftables(b *testing.B, topology *natTopology) {
	rulesPath := writeConfigFile(b, `table ip balancer {
	chain in { type nat hook prerouting priority dstnat; ip daddr %s tcp dport %d dnat to %s; }
	chain out { type nat hook postrouting priority srcnat; oifname eth1 masquerade; }
}
`, balancerAddress.Addr(), balancerAddress.Port(), backendAddress)
	command := topology.balancer.Command(testutil.RequireProgram(b, "nft"), "-f", rulesPath)
	if output, err := command.CombinedOutput(); err != nil {
		b.Fatalf("load the nftables rules: %v\n%s", err, output)
	}
	testutil.Must(b, topology.balancer.SetSysctls(forwardingSysctls))
}

func setUpHAProxy(b *testing.B, topology *natTopology) {
	configPath := writeConfigFile(b, `global
	maxconn 1000
listen web
	mode tcp
	bind :%d
	timeout connect 20s
	timeout client 20s
	timeout server 20s
	server nginx %s
`, balancerAddress.Port(), backendAddress)
	host := topology.balancer
	testutil.Must(b, host.SetSysctls(portReuseSysctls))
	testutil.StartBackground(b, host.Command(testutil.RequireProgram(b, "haproxy"), "-db", "-f", configPath))
	testutil.WaitForListener(b, host, balancerAddress.Port())
}

func setUpLbctl(b *testing.B, topology *natTopology) {
	// A veth delivers the frames that an XDP program transmits only if its peer also has an XDP program.
	testutil.Must(b, getEth0(topology.client).AttachPassProgram())
	testutil.Must(b, getEth0(topology.backend).AttachPassProgram())
	service := balancerAddress.String()
	lbctl := mustSucceed(topology.balancer.Install(buildLbctl(b)))
	mustSucceed(lbctl.StartDaemon("--interface", "eth0", "--interface", "eth1"))
	mustSucceed(lbctl.Run("service", "add", service, "--mode", "nat", "--health", "none"))
	mustSucceed(lbctl.Run("backend", "add", service, backendAddress.Addr().String()))
}

// readMachineCPUTime returns the total time for which all CPUs of the machine have been busy.
func readMachineCPUTime() time.Duration {
	const tick = 10 * time.Millisecond // tick is the time unit of /proc/stat.
	var user, nice, system, idle, ioWait, irq, softIRQ time.Duration
	stat := string(mustSucceed(os.ReadFile("/proc/stat")))
	mustSucceed(fmt.Sscanf(stat, "cpu %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &ioWait, &irq, &softIRQ))
	return (user + nice + system + irq + softIRQ) * tick
}

// measureHTTPLoad runs wrk for one round with the given value of the Connection header. It returns the requests per
// second, and the machine's CPU time per request in microseconds.
func (t *natTopology) measureHTTPLoad(b *testing.B, connectionHeader string) (rate, cpuMicroseconds float64) {
	const connectionCount = 64
	cpuTimeBefore := readMachineCPUTime()
	requestCount, failures := testutil.RunWrk(
		b, t.client, t.target, connectionCount, *natRoundDuration, "-H", "Connection: "+connectionHeader)
	cpuTime := readMachineCPUTime() - cpuTimeBefore
	if requestCount == 0 || failures != "" {
		b.Errorf("%s completed %d requests, with the failures %q", t.name, requestCount, failures)
	}
	return float64(requestCount) / natRoundDuration.Seconds(), float64(cpuTime.Microseconds()) / float64(requestCount)
}

// BenchmarkNATPeers compares lbctl's mode nat with DNAT and masquerading in nftables, and with HAProxy in TCP mode. Run
// it on an otherwise idle machine:
//
//	go test -run '^$' -bench NATPeers ./bench
//
// wrk keeps 64 connections to one nginx busy, first with keep-alive and then with one request per connection. Each
// balancer has its own veths. The balancers are measured in turn in each round, so that drift in the machine's speed
// affects them equally. The results are medians over the rounds.
//
// XDP and netfilter run in the sender's context, so no process's CPU time shows their cost. The benchmark therefore
// measures the whole machine, and attributes to a balancer the cost per request beyond that of a direct connection.
// That includes the second veth pair, whose cost the case "routed" shows. On a veth, XDP also pays for converting
// socket buffers to frames and back, which it does not on a physical NIC.
func BenchmarkNATPeers(b *testing.B) {
	topologies := []*natTopology{
		newNATTopology(b, "direct", nil),
		newNATTopology(b, "routed", setUpRouting),
		newNATTopology(b, "lbctl", setUpLbctl),
		newNATTopology(b, "nftables", setUpNftables),
		newNATTopology(b, "haproxy", setUpHAProxy),
	}
	for _, load := range []struct{ connectionHeader, rateUnit string }{
		{"keep-alive", "requests/s"}, {"close", "connections/s"},
	} {
		rates := make([][]float64, len(topologies))
		costs := make([][]float64, len(topologies))
		for range *natRoundCount {
			for i, topology := range topologies {
				rate, cost := topology.measureHTTPLoad(b, load.connectionHeader)
				rates[i] = append(rates[i], rate)
				costs[i] = append(costs[i], cost)
			}
		}
		directCost := computeMedian(costs[0])
		for i, topology := range topologies {
			b.Run(load.connectionHeader+"/"+topology.name, func(b *testing.B) {
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(computeMedian(rates[i]), load.rateUnit)
				b.ReportMetric(computeMedian(costs[i]), "µs-total/request")
				b.ReportMetric(computeMedian(costs[i])-directCost, "µs-in-balancer/request")
			})
		}
	}
}
