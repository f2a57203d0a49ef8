package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. Each flow
// hashes to a slot of its service's slot table, and the slot's owner is a backend.

// newAPIClient returns a client of the balancer's control socket. The getters in this file use the API rather
// than the CLI, because tests poll them and a process for each poll would slow down the other tests.
func (env *testEnv) newAPIClient() *api.Client { return api.NewClient(env.installation.Socket) }

func (env *testEnv) getStatus() api.Status {
	env.t.Helper()
	status, err := env.newAPIClient().Status(env.t.Context())
	testutil.Must(env.t, err)
	return status
}

// getOnlyService returns the balancer's service, and fails the test unless there is exactly one.
func (env *testEnv) getOnlyService() api.Service {
	env.t.Helper()
	services := env.getStatus().Services
	if len(services) != 1 {
		env.t.Fatalf("services = %+v, expected exactly one", services)
	}
	return services[0]
}

// listBackends returns the backends of all services.
func (env *testEnv) listBackends() []api.Backend {
	env.t.Helper()
	backends, err := env.newAPIClient().Backends(env.t.Context(), "")
	testutil.Must(env.t, err)
	return backends
}

// getBackendStatus returns the first backend that has one of node's addresses.
func (env *testEnv) getBackendStatus(node *netlab.Node) api.Backend {
	env.t.Helper()
	backends := env.listBackends()
	for _, backend := range backends {
		if slices.Contains(node.Addr[:], backend.Address.Addr) {
			return backend
		}
	}
	env.t.Fatalf("backend %s is missing from %+v", node.Name, backends)
	return api.Backend{}
}

// explainFlow returns the output of "lbctl explain" for the flow from client to webService.
func (env *testEnv) explainFlow(client netip.AddrPort, flags ...any) api.Explanation {
	env.t.Helper()
	return env.mustRunJSON[api.Explanation](append([]any{"explain", webService, client}, flags...)...)
}

// describeState returns a comparable description of all services, slot tables and backends, without counters.
func (env *testEnv) describeState() string {
	env.t.Helper()
	var state strings.Builder
	for _, service := range env.getStatus().Services {
		fmt.Fprintf(&state, "%s %+v table %s\n", service.Address, service.Settings, service.Fingerprint)
	}
	for _, backend := range env.listBackends() {
		fmt.Fprintf(&state, "%s %+v %s with %d slots\n", backend.Service, backend.Backend, backend.State, backend.Slots)
	}
	return state.String()
}

// expectState compares the balancer's state with an earlier result of describeState.
func (env *testEnv) expectState(expected string) {
	env.t.Helper()
	if actual := env.describeState(); actual != expected {
		env.t.Errorf("balancer state:\n%sexpected:\n%s", actual, expected)
	}
}

// hasStatusNote reports whether one of the notes in "lbctl status" matches pattern.
func (env *testEnv) hasStatusNote(pattern string) bool {
	env.t.Helper()
	return slices.ContainsFunc(env.getStatus().Notes, regexp.MustCompile(pattern).MatchString)
}

func (env *testEnv) waitForStatusNote(pattern string) {
	env.t.Helper()
	lastNotes := ""
	testutil.WaitUntil(env.t, fmt.Sprintf("a status note that matches %q", pattern), func() bool {
		if notes := strings.Join(env.getStatus().Notes, "\n"); notes != lastNotes {
			env.t.Logf("status notes:\n%s", notes)
			lastNotes = notes
		}
		return env.hasStatusNote(pattern)
	})
}

func (env *testEnv) getDropCount(reason string) uint64 {
	env.t.Helper()
	return env.getStatus().Drops[reason]
}

// waitForDropCount waits until the counter of the given drop reason equals expected.
func (env *testEnv) waitForDropCount(reason string, expected uint64) {
	env.t.Helper()
	testutil.WaitUntil(env.t, fmt.Sprintf("%d drops with reason %s", expected, reason), func() bool {
		return env.getDropCount(reason) == expected
	})
}

// expectXDPMode expects every interface of the daemon to use the given mode, "native" or "generic".
func (env *testEnv) expectXDPMode(expected string) {
	env.t.Helper()
	interfaces := env.getStatus().Interfaces
	if len(interfaces) != len(env.interfaces) {
		env.t.Errorf("interfaces = %+v, expected %v", interfaces, env.interfaces)
	}
	for _, iface := range interfaces {
		if iface.XDP != expected {
			env.t.Errorf("XDP mode of %s = %s, expected %s", iface.Name, iface.XDP, expected)
		}
	}
}

// expectUnloaded expects that the balancer has no XDP program on eth0 and no pinned BPF objects.
func (env *testEnv) expectUnloaded() {
	env.t.Helper()
	if env.hasXDPProgram(env.Balancer.Eth0) {
		env.t.Error("an XDP program is attached to eth0, expected none")
	}
	pins, err := os.ReadDir(env.installation.PinDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		env.t.Errorf("list the pin directory: %v", err)
	}
	if len(pins) > 0 {
		env.t.Errorf("the pin directory contains %v, expected nothing", pins)
	}
}
