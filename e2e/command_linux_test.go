package e2e

import (
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. Each flow
// hashes to a slot of its service's slot table, and the slot's owner is a backend.

func TestEveryChangeSupportsDryRunAndIsIdempotent(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, l2IPv4, 3)
	address := netlab.VIP.ServerAddr(netlab.IPv4)
	backendA := env.getBackendIPv4(0)
	backendB := env.getBackendIPv4(1)
	backendC := env.getBackendIPv4(2)
	const exact, approximate = 0.0, 0.02
	for _, step := range []struct {
		args                          []any
		expectedShareMoved, tolerance float64
	}{
		{[]any{"service", "add", address, "--name", webService, "--health", "none"}, 0, exact},
		{[]any{"backend", "add", webService, backendA, backendB}, 1, exact},
		{[]any{"backend", "add", webService, backendC}, 1.0 / 3, approximate},
		{[]any{"backend", "drain", webService, backendA}, 1.0 / 3, approximate},
		{[]any{"backend", "enable", webService, backendA}, 1.0 / 3, approximate},
		{[]any{"backend", "set", webService, backendC, "--weight", 2}, 1.0/2 - 1.0/3, approximate},
		{[]any{"backend", "remove", webService, backendC}, 1.0 / 2, approximate},
		{[]any{"service", "set", webService, "--hash", "jump"}, 1.0 / 2, approximate},
		{[]any{"service", "remove", webService}, 1, exact},
	} {
		stateBefore := env.describeState()
		preview := env.mustRunJSON[api.Result](append(step.args, "--dry-run")...)
		env.expectState(stateBefore)

		result := env.mustRunJSON[api.Result](step.args...)
		stateAfter := env.describeState()
		shareError := math.Abs(result.ShareMoved - step.expectedShareMoved)
		if !result.Changed || stateAfter == stateBefore || shareError > step.tolerance {
			t.Errorf("lbctl %v: result %+v, expected a change that moves %.2f of the slots",
				step.args, result, step.expectedShareMoved)
		}
		result.DryRun = true
		if !reflect.DeepEqual(preview, result) {
			t.Errorf("lbctl %v: result %+v differs from the dry run's %+v", step.args, result, preview)
		}

		if repeated := env.mustRunJSON[api.Result](step.args...); repeated.Changed || repeated.SlotsMoved != 0 {
			t.Errorf("repeated lbctl %v: result %+v, expected no change", step.args, repeated)
		}
		env.expectState(stateAfter)
	}
}

func TestDryRunIsNeitherInstalledNorStored(t *testing.T) {
	t.Parallel()
	env := newWebEnv(t, 2)
	conns := env.mustOpenConnections(netlab.IPv4, 50)
	stateBefore := env.describeState()
	output := env.mustRun("backend", "remove", webService, env.getBackendIPv4(0), "--dry-run")
	expectMatch(t, output, `\d% of slots moved`, `Dry run`)
	env.expectConnectionsAlive(conns)
	env.mustKillAndRestartDaemon()
	env.expectState(stateBefore)
}

func TestChangeReportsOnlyBackendsThatChanged(t *testing.T) {
	t.Parallel()
	env := newWebEnv(t, 2)
	member := env.getBackendIPv4(0)
	output := env.mustRun("backend", "remove", webService, member, "192.0.2.99")
	expectMatch(t, output, fmt.Sprintf(`removed %s;`, member), `has no backend 192\.0\.2\.99`)
}

func TestConcurrentChangesAreAllStored(t *testing.T) {
	t.Parallel()
	const backendCount = 12
	env := newWebEnv(t, backendCount)
	var commands []*netlab.Cmd
	expectedWeights := map[netip.Addr]int{}
	for i := range backendCount {
		addr := env.getBackendIPv4(i)
		expectedWeights[addr] = 2 + i
		commands = append(commands,
			env.newCommand("backend", "set", webService, addr, "--weight", expectedWeights[addr]),
			env.newCommand("service", "add", fmt.Sprint("203.0.113.9:", 1+i), "--health", "none"))
	}
	mustRunConcurrently(t, commands)
	state := env.describeState()
	env.mustKillAndRestartDaemon()
	env.expectState(state)

	if serviceCount := len(env.mustRunJSON[api.Status]("status").Services); serviceCount != 1+backendCount {
		t.Errorf("%d services exist, expected %d", serviceCount, 1+backendCount)
	}
	backends := env.listBackends()
	hasWrongWeight := func(backend api.Backend) bool { return backend.Weight != expectedWeights[backend.Address.Addr] }
	if len(backends) != backendCount || slices.ContainsFunc(backends, hasWrongWeight) {
		t.Errorf("expected the weights %v; state:\n%s", expectedWeights, state)
	}
}
