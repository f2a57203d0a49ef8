package e2e

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

// defaultMaxFlowsFlags restore the daemon's default flow table size, which testEnv reduces for tests.
var defaultMaxFlowsFlags = []string{"--max-flows", "2000000"}

// simulatedBackendPrefix contains the addresses of the backends of newManyBackendsEnv.
var simulatedBackendPrefix = netip.MustParsePrefix("10.0.0.0/16")

// newManyBackendsEnv returns an environment in which one host behind the router has every address of
// simulatedBackendPrefix, and decapsulates tunnels. It starts no daemon.
func newManyBackendsEnv(b *testing.B) *testEnv {
	b.Helper()
	env := newStoppedEnv(b, netlab.Config{RoutedBackends: 1})
	env.daemonFlags = defaultMaxFlowsFlags
	env.mustRunShell(env.Backends[0].Host, "ip route add local %s dev lo", simulatedBackendPrefix)
	env.mustEnableDecap(env.Backends...)
	testutil.Must(b, env.Router.SetRoute(simulatedBackendPrefix, env.getBackendIPv4(0)))
	return env
}

func (env *testEnv) getDaemonCPUTime() time.Duration {
	env.t.Helper()
	cpuTime, err := env.daemon.CPUTime()
	testutil.Must(env.t, err)
	return cpuTime
}

// runAndGetCPUTime runs an lbctl command, discards its output, and returns the CPU time of its process.
func (env *testEnv) runAndGetCPUTime(args ...any) (time.Duration, error) {
	cmd := env.newCommand(args...)
	if err := cmd.Run(); err != nil {
		return 0, fmt.Errorf("lbctl %v: %w", args, err)
	}
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), nil
}

func toMilliseconds(duration time.Duration) float64 { return duration.Seconds() * 1000 }
