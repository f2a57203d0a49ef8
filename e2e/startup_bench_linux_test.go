package e2e

import (
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
)

// Pins are the files in the BPF file system that keep the XDP program and its maps loaded while no daemon runs. "lbctl
// unload" removes them.

// BenchmarkDaemonStart measures the time from starting "lbctl run", with the default flow table size and one
// service, until "lbctl status" has answered.
func BenchmarkDaemonStart(b *testing.B) {
	for _, test := range []struct {
		name     string
		keepPins bool
	}{{"with-pins", true}, {"without-pins", false}} {
		b.Run(test.name, func(b *testing.B) {
			env := newWebEnv(b, 2, defaultMaxFlowsFlags...)
			var cpuTime time.Duration
			for b.Loop() {
				b.StopTimer()
				env.mustStopDaemon()
				if !test.keepPins {
					env.mustRun("unload")
				}
				b.StartTimer()
				env.mustStartDaemon()
				cpuTime += env.getDaemonCPUTime()
			}
			b.ReportMetric(toMilliseconds(cpuTime)/float64(b.N), "daemon-cpu-ms/op")
		})
	}
}

// BenchmarkFirstNATService measures the "service add" that creates the NAT table and reloads the XDP program.
func BenchmarkFirstNATService(b *testing.B) {
	env := newTestEnv(b, netlab.Config{}, defaultMaxFlowsFlags...)
	address := getServiceAddress(netlab.IPv4, "tcp")
	var cpuTime time.Duration
	for b.Loop() {
		cpuTimeBefore := env.getDaemonCPUTime()
		env.mustAddService(address, natIPv4, nil)
		cpuTime += env.getDaemonCPUTime() - cpuTimeBefore

		b.StopTimer()
		env.mustRun("service", "remove", address)
		env.mustStopDaemon()
		env.mustRun("unload")
		env.mustStartDaemon()
		b.StartTimer()
	}
	b.ReportMetric(toMilliseconds(cpuTime)/float64(b.N), "daemon-cpu-ms/op")
}
