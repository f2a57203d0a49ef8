package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// Each flow hashes to a slot of its service's slot table, and the slot's owner is a backend. After its owner changes, a
// slot is adopting (it records its flows in flow entries), then holding (it uses those entries but adds none), and then
// settled. Pins are the files in the BPF file system that keep the XDP program and its maps loaded while no daemon
// runs. "lbctl unload" removes them.

// BenchmarkScale measures the control plane with 100 and with 1,000 services of 100 backends each. Each sub-benchmark
// depends on the state that the previous one leaves, and sets its own number of rounds, so run all of them, with
// -benchtime 1x.
func BenchmarkScale(b *testing.B) {
	for _, serviceCount := range []int{100, 1000} {
		b.Run(fmt.Sprint(serviceCount), func(b *testing.B) {
			f := newScaleFixture(b, serviceCount)
			f.measureApply()
			f.measureQueries()
			f.measureIdle("idle")
			f.measureRestarts()
			f.measureDrains()
			f.measureBackendAdd()
			f.measureHealthFailure()
		})
	}
}

// A scaleFixture is a balancer with many services, each with a different set of backends.
type scaleFixture struct {
	*testEnv
	b            *testing.B
	client       *api.Client
	servicesFile string
	// pools has the backends of each service, except sharedBackend.
	pools [][]netip.Addr
}

var (
	// sharedBackend belongs to every service, and extraBackend is the one that measureBackendAdd adds.
	sharedBackend = netip.MustParseAddr("10.0.255.1")
	extraBackend  = netip.MustParseAddr("10.0.255.2")
)

func getScaleServiceAddress(index int) netip.AddrPort {
	return getVIPAddrPort(netlab.IPv4, uint16(8000+index))
}

func newScaleFixture(b *testing.B, serviceCount int) *scaleFixture {
	f := &scaleFixture{
		testEnv:      newManyBackendsEnv(b),
		b:            b,
		servicesFile: filepath.Join(b.TempDir(), "services.yaml"),
		pools:        make([][]netip.Addr, serviceCount),
	}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range f.pools {
		for _, number := range random.Perm(10 * serviceCount)[:99] {
			f.pools[i] = append(f.pools[i], netip.AddrFrom4([4]byte{10, 0, byte(number / 250), byte(1 + number%250)}))
		}
	}
	// The lab's default state directory is in memory. On a disk, the measurements include the cost of fsync.
	f.installation.StateDir = filepath.Join(b.TempDir(), "state")
	f.client = f.newAPIClient()
	f.mustStartDaemon()
	return f
}

// mustWriteServices writes f.servicesFile. The first checkedCount services have a health check. If isDraining is
// set, one backend of each service is drained.
func (f *scaleFixture) mustWriteServices(checkedCount int, isDraining bool) {
	yaml := []byte("services:\n")
	for i, pool := range f.pools {
		checkType := "none"
		if i < checkedCount {
			checkType = "tcp"
		}
		yaml = fmt.Appendf(yaml, "- address: %s\n  mode: ipip\n  health: %s\n", getScaleServiceAddress(i), checkType)
		yaml = fmt.Appendf(yaml, "  backends:\n  - %s\n  - {address: %s, drain: %t}\n", sharedBackend, pool[0],
			isDraining)
		for _, backend := range pool[1:] {
			yaml = fmt.Appendf(yaml, "  - %s\n", backend)
		}
	}
	testutil.Must(f.b, os.WriteFile(f.servicesFile, yaml, 0o600))
}

// An operation is a step of a benchmark. It returns the CPU time of the lbctl command that it ran, if any.
type operation func() (commandCPUTime time.Duration, err error)

func (f *scaleFixture) newCLIOperation(args ...any) operation {
	return func() (time.Duration, error) { return f.runAndGetCPUTime(args...) }
}

func newAPIOperation[T any](sendRequest func() (T, error)) operation {
	return func() (time.Duration, error) {
		_, err := sendRequest()
		return 0, err
	}
}

func reportMedian(b *testing.B, samples []time.Duration, unit string) {
	slices.Sort(samples)
	b.ReportMetric(toMilliseconds(samples[len(samples)/2]), unit)
	b.ReportMetric(0, "ns/op")
}

// measure runs the measured operation roundCount times. It reports the median wall-clock time, and the median CPU time
// of the daemon plus the command. Each round begins with the operations in setUp, which are not measured.
func (f *scaleFixture) measure(name string, roundCount int, measured operation, setUp ...operation) {
	f.b.Run(name, func(b *testing.B) {
		var wallTimes, cpuTimes []time.Duration
		for range roundCount {
			for _, step := range setUp {
				_, err := step()
				testutil.Must(b, err)
			}
			var daemonTimeBefore time.Duration
			if f.daemon != nil {
				daemonTimeBefore = f.withTest(b).getDaemonCPUTime()
			}
			start := time.Now()
			commandTime, err := measured()
			testutil.Must(b, err)
			wallTimes = append(wallTimes, time.Since(start))
			cpuTimes = append(cpuTimes, commandTime+f.withTest(b).getDaemonCPUTime()-daemonTimeBefore)
		}
		reportMedian(b, wallTimes, "ms")
		reportMedian(b, cpuTimes, "cpu-ms")
	})
}

func (f *scaleFixture) measureApply() {
	f.mustWriteServices(0, false)
	f.measure("apply/cli", 1, f.newCLIOperation("apply", "-f", f.servicesFile))
	f.measure("apply-again/cli", 3, f.newCLIOperation("apply", "-f", f.servicesFile))
	parsed, err := config.ReadServices(strings.NewReader(mustReadFile(f.b, f.servicesFile)), f.servicesFile)
	testutil.Must(f.b, err)
	f.measure("apply-again/api", 3, newAPIOperation(func() (api.ApplyResult, error) {
		return f.client.Apply(f.b.Context(), api.Apply{Services: parsed.Services})
	}))
}

func (f *scaleFixture) measureQueries() {
	ctx := f.b.Context()
	f.measure("status/cli", 5, f.newCLIOperation("status"))
	f.measure("status/api", 5, newAPIOperation(func() (api.Status, error) { return f.client.Status(ctx) }))
	f.measure("backend-list/cli", 3, f.newCLIOperation("backend", "list"))
	f.measure("backend-list/api", 3, newAPIOperation(func() ([]api.Backend, error) {
		return f.client.Backends(ctx, "")
	}))
	f.measure("backend-list-one/cli", 5, f.newCLIOperation("backend", "list", getScaleServiceAddress(0)))
}

// measureIdle reports the daemon's CPU use and resident memory while it receives no command.
func (f *scaleFixture) measureIdle(name string) {
	f.b.Run(name, func(b *testing.B) {
		const warmUpTime, window = 3 * time.Second, 5 * time.Second
		env := f.withTest(b)
		time.Sleep(warmUpTime)
		cpuTimeBefore := env.getDaemonCPUTime()
		time.Sleep(window)
		b.ReportMetric(100*float64(env.getDaemonCPUTime()-cpuTimeBefore)/float64(window), "%core")
		residentBytes, err := env.daemon.ResidentBytes()
		testutil.Must(b, err)
		b.ReportMetric(float64(residentBytes)/1e6, "MB")
		b.ReportMetric(0, "ns/op")
	})
}

// measureRestarts measures a start of the daemon, until "lbctl status" has answered.
func (f *scaleFixture) measureRestarts() {
	stop := func() (time.Duration, error) {
		err := f.daemon.Stop()
		f.daemon = nil
		return 0, err
	}
	start := func() (time.Duration, error) {
		daemon, err := f.installation.StartDaemon(f.getRunFlags()...)
		f.daemon = daemon
		return 0, err
	}
	f.measure("restart", 1, start, stop)
	f.measure("restart-without-pins", 1, start, stop, f.newCLIOperation("unload"))
}

func (f *scaleFixture) measureDrains() {
	// The slots of a service start adopting only if that service has forwarded a packet.
	for i := range f.pools {
		f.mustSendSYN(getScaleServiceAddress(i))
	}
	f.mustWriteServices(0, true)
	f.measure("apply-drains/cli", 1, f.newCLIOperation("apply", "-f", f.servicesFile))
	f.measureIdle("idle-draining")
}

// mustEnableHealthChecks starts servers for the services from firstIndex up to endIndex. It then gives all services
// before endIndex a health check, and ends all drains.
func (f *scaleFixture) mustEnableHealthChecks(firstIndex, endIndex int) {
	for i := firstIndex; i < endIndex; i++ {
		testutil.Must(f.b, f.Backends[0].Serve(getScaleServiceAddress(i)))
	}
	f.mustWriteServices(endIndex, false)
	f.mustRun("apply", "-f", f.servicesFile)
}

func (f *scaleFixture) measureBackendAdd() {
	f.mustEnableHealthChecks(0, 1)
	service := getScaleServiceAddress(0).String()
	change := func(action api.Action) (api.Result, error) {
		backends := []api.Endpoint{{Addr: extraBackend}}
		return f.client.Change(f.b.Context(), api.Change{Action: action, Service: service, Backends: backends})
	}
	add := newAPIOperation(func() (api.Result, error) {
		result, err := change(api.AddBackends)
		if err == nil && (len(result.Checks) != 1 || !result.Checks[0].Passed) {
			err = fmt.Errorf("first checks = %+v, expected one that passed", result.Checks)
		}
		return result, err
	})
	remove := newAPIOperation(func() (api.Result, error) {
		// The daemon reuses a freed backend ID only after an RCU grace period, which it waits for once per second.
		// The pause keeps that wait out of the measurement.
		defer time.Sleep(1100 * time.Millisecond)
		return change(api.RemoveBackends)
	})
	f.measure("backend-add/cli", 3, f.newCLIOperation("backend", "add", service, extraBackend), remove)
	f.measure("backend-add/api", 3, add, remove)
}

// measureHealthFailure reports the time from a health transition until the new slot table is installed, when a backend
// that 100 services share becomes unreachable. All 10,000 backends of those services are probed meanwhile.
func (f *scaleFixture) measureHealthFailure() {
	const checkedServiceCount = 100
	f.mustEnableHealthChecks(1, checkedServiceCount)
	f.b.Run("health-failure", func(b *testing.B) {
		ctx, cancel := context.WithTimeout(b.Context(), netlab.DefaultTimeout)
		defer cancel()
		f.withTest(b).mustRunShell(f.Router, "ip route add blackhole %s", sharedBackend)

		// The daemon emits backend.down after it has installed the service's table.
		installTimes := map[string]time.Time{}
		for event, err := range f.client.Follow(ctx, 0) {
			testutil.Must(b, err)
			if event.Message == "backend.down" && event.Attrs["backend"] == sharedBackend.String() {
				installTimes[fmt.Sprint(event.Attrs["service"])] = event.Time
			}
			if len(installTimes) == checkedServiceCount {
				break
			}
		}
		testutil.Must(b, ctx.Err())

		var delays []time.Duration
		for service, installTime := range installTimes {
			backends, err := f.client.Backends(ctx, service)
			testutil.Must(b, err)
			downIndex := slices.IndexFunc(backends, func(backend api.Backend) bool { return !backend.Healthy })
			delays = append(delays, installTime.Sub(backends[downIndex].HealthSince))
		}
		reportMedian(b, delays, "ms")
		b.ReportMetric(toMilliseconds(slices.Max(delays)), "worst-ms")
	})
}
