package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// BenchmarkHealth reports the CPU cores that the daemon uses to probe 10,000 backends once per second in mode ipip.
// One iteration is one second. The kernel's work for the backends and the router is charged to the daemon too.
func BenchmarkHealth(b *testing.B) {
	const serviceCount, backendsPerService = 4, 2500
	env := newManyBackendsEnv(b)
	yaml := []byte("services:\n")
	backendAddr := simulatedBackendPrefix.Addr()
	for i := range uint16(serviceCount) {
		address := getVIPAddrPort(netlab.IPv4, 8000+i)
		testutil.Must(b, env.Backends[0].Serve(address))
		yaml = fmt.Appendf(yaml, "- address: %s\n  mode: ipip\n  backends:\n", address)
		for range backendsPerService {
			backendAddr = backendAddr.Next()
			yaml = fmt.Appendf(yaml, "  - %s\n", backendAddr)
		}
	}
	env.mustStartDaemon()

	measure := func(b *testing.B) {
		const warmUpTime = 5 * time.Second
		env := env.withTest(b)
		time.Sleep(warmUpTime)
		cpuTimeBefore := env.getDaemonCPUTime()
		for b.Loop() {
			time.Sleep(time.Second)
		}
		b.ReportMetric(float64(env.getDaemonCPUTime()-cpuTimeBefore)/float64(b.Elapsed()), "cores")
		b.ReportMetric(0, "ns/op")
		healthyCount := 0
		for _, backend := range env.listBackends() {
			if backend.Healthy {
				healthyCount++
			}
		}
		b.ReportMetric(float64(healthyCount), "healthy")
	}
	b.Run("no-services", measure)
	env.mustApplyYAML("%s", yaml)
	b.Run("healthy", measure)
	env.mustRunShell(env.Router, "ip route replace blackhole %s", simulatedBackendPrefix)
	b.Run("unreachable", measure)
}
