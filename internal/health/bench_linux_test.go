package health

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/health/probe/probetest"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// mustGetCPUTime returns the user and system CPU time that this process has used.
func mustGetCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	testutil.Must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkWatch reports the CPU cores that health checks use at the default interval. One iteration lasts one
// second. The result includes the backends' CPU time, because they run in the same process.
func BenchmarkWatch(b *testing.B) {
	const warmUpDuration = 3 * time.Second
	for _, benchmark := range []struct {
		name           string
		checkType      spec.CheckType
		backendCount   int
		isUnresponsive bool
	}{
		{"tcp/10000", spec.TCPCheck, 10_000, false},
		{"tcp/10000/unresponsive", spec.TCPCheck, 10_000, true},
		{"ping/10000", spec.PingCheck, 10_000, false},
		{"http/1000", spec.HTTPCheck, 1000, false},
	} {
		b.Run(benchmark.name, func(b *testing.B) {
			backend := probetest.NewBackend(b)
			serverAddr := netlab.VIP.ServerAddr(netlab.IPv4)
			listener, err := backend.Listen(serverAddr)
			testutil.Must(b, err)
			defer listener.Close()
			go func() { _ = http.Serve(listener, http.HandlerFunc(handleTestRequest)) }()
			if benchmark.isUnresponsive {
				backend.SetImpairment(probetest.DropAll)
			}
			checker, err := NewChecker(backend)
			testutil.Must(b, err)
			defer checker.Close()
			for index := range benchmark.backendCount {
				target := newTestTarget(index)
				target.Check = spec.NewHealth(benchmark.checkType, spec.DefaultCheckInterval)
				target.Address = serverAddr
				target.Path = probetest.NewPath(netlab.IPv4)
				checker.Watch(target, stateUp)
			}
			time.Sleep(warmUpDuration)

			initialCPUTime := mustGetCPUTime(b)
			for b.Loop() {
				time.Sleep(time.Second)
			}
			b.ReportMetric(float64(mustGetCPUTime(b)-initialCPUTime)/float64(b.Elapsed()), "cores")
			b.ReportMetric(float64(len(checker.TakeTransitions())), "transitions")
			b.ReportMetric(0, "ns/op")
		})
	}
}
