package e2e

import (
	"io"
	"net/netip"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// Each flow hashes to a slot of its service's slot table, and the slot's owner is a backend. After its owner changes, a
// slot is adopting (it records its flows in flow entries), then holding (it uses those entries but adds none), and then
// settled.

// BenchmarkScrape measures an uncached scrape of 1,000 services with 10 backends each: first with settled slots,
// and then with one backend of each service draining.
func BenchmarkScrape(b *testing.B) {
	const serviceCount, backendsPerService, slotsPerService, firstPort = 1000, 10, 65537, 1000
	env := newTestEnv(b, netlab.Config{}, append([]string{"--http", httpAddress}, defaultMaxFlowsFlags...)...)
	services := make([]api.Declared, serviceCount)
	for i := range services {
		service := &services[i]
		ports := api.Ports{First: uint16(firstPort + i), Last: uint16(firstPort + i)}
		service.Address = api.Address{VIP: netlab.VIP[netlab.IPv4], Ports: ports, Protocol: api.TCP}
		service.Mode = new(api.IPIP)
		service.Health = &api.Health{Type: api.NoCheck}
		for j := range backendsPerService {
			addr := netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i), byte(1 + j)})
			service.Backends = append(service.Backends, api.DeclaredBackend{Address: api.Endpoint{Addr: addr}})
		}
	}
	applyAndMeasure := func(name string) {
		_, err := env.newAPIClient().Apply(b.Context(), api.Apply{Services: services})
		testutil.Must(b, err)
		b.Run(name, func(b *testing.B) { measureScrapes(b, env.withTest(b)) })
	}
	applyAndMeasure("settled")

	// The slots of a service start adopting only if that service has forwarded a packet.
	for i := range services {
		services[i].Backends[0].Drain = new(true)
		env.mustSendSYN(getVIPAddrPort(netlab.IPv4, services[i].Address.Ports.First))
	}
	applyAndMeasure("draining")
	const minAdopting = 0.9 * serviceCount * slotsPerService / backendsPerService
	if actual := env.mustScrapeMetrics().sumMatching(`lbctl_service_slots{`, `state="adopting"`); actual < minAdopting {
		b.Errorf("%.0f slots are adopting, expected at least %.0f", actual, minAdopting)
	}
}

func measureScrapes(b *testing.B, env *testEnv) {
	start := time.Now()
	env.mustScrapeMetrics()
	firstScrapeTime := time.Since(start)
	httpClient := newHTTPClient(env.Balancer.Host)
	cpuTimeBefore := env.getDaemonCPUTime()
	for b.Loop() {
		// Any API request invalidates the daemon's cached snapshot.
		_, err := env.newAPIClient().Node(b.Context())
		testutil.Must(b, err)
		response, err := httpClient.Get(httpBaseURL + "/metrics")
		testutil.Must(b, err)
		size, err := io.Copy(io.Discard, response.Body)
		testutil.Must(b, err)
		response.Body.Close()
		b.SetBytes(size)
	}
	b.ReportMetric(toMilliseconds(env.getDaemonCPUTime()-cpuTimeBefore)/float64(b.N), "daemon-cpu-ms/op")
	b.ReportMetric(toMilliseconds(firstScrapeTime), "first-ms")
}
