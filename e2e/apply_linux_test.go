package e2e

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. Each flow
// hashes to a slot of its service's slot table, and the slot's owner is a backend.

// mustWriteServicesFile writes a services file and returns its path. In template, VIP and VIP6 are replaced by the
// lab's VIPs, and B0, B1 and so on by the IPv4 addresses of env.Backends.
func (env *testEnv) mustWriteServicesFile(template string) string {
	env.t.Helper()
	replacements := []string{"VIP6", netlab.VIP[netlab.IPv6].String(), "VIP", netlab.VIP[netlab.IPv4].String()}
	for i := range env.Backends {
		replacements = append(replacements, fmt.Sprint("B", i), env.getBackendIPv4(i).String())
	}
	return mustWriteTempFile(env.t, "services.yaml", strings.NewReplacer(replacements...).Replace(template))
}

// webServiceYAML is the first four lines of a services file. They declare webService without its backends.
const webServiceYAML = `services:
  - name: web
    address: VIP:80
    health: none
`

const otherServicesYAML = `
  - {name: dns, address: "VIP:53/udp", hash: jump, health: none, backends: [B0, B1, {address: B2, backup: true}]}
  - {name: empty, address: "[VIP6]:8000-8099", health: {type: http, port: 8000, path: /up, interval: 5s}, backends: []}
`

// noChangeOutput matches the output of an apply that changes nothing.
const noChangeOutput = "^No change"

func TestApplySupportsDryRunAndIsIdempotent(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, l2IPv4, 3)
	var conns []*netlab.Conn
	for i, step := range []struct {
		yaml           string
		outputPatterns []string
	}{
		{
			webServiceYAML + "    backends: [B0, B1]" + otherServicesYAML,
			[]string{
				`\+ web: .*\n +\+ health.type: none\n +\+ name: web\n`,
				`3 added, 0 changed, 0 removed, 0 unchanged`,
			},
		},
		{
			webServiceYAML + "    idle_timeout: 5m\n" +
				"    backends: [{address: B0, weight: 2}, B1, B2]" + otherServicesYAML,
			[]string{
				`~ web: [1-9]\d\.\d\d% of slots`, `~ idle_timeout: 15m0s -> 5m0s`,
				`~ backend \S+: weight 1 -> weight 2`, `\+ backend \S+: weight 1`, `1 changed, 0 removed, 2 unchanged`,
			},
		},
		{
			webServiceYAML + "    backends: [B0, B1]",
			[]string{
				`- dns`, `- backend \S+`, fmt.Sprintf(`cuts the connections of %s\.`, env.getBackendIPv4(2)),
				`1 changed, 2 removed`,
			},
		},
	} {
		file := env.mustWriteServicesFile(step.yaml)
		stateBefore := env.describeState()
		expectMatch(t, env.mustRun("apply", "-f", file, "--dry-run"), append(step.outputPatterns, "Dry run")...)
		preview := env.mustRunJSON[api.ApplyResult]("apply", "-f", file, "--dry-run")
		env.expectState(stateBefore)

		result := env.mustRunJSON[api.ApplyResult]("apply", "-f", file)
		stateAfter := env.describeState()
		result.DryRun = true
		for serviceIndex := range result.Services {
			result.Services[serviceIndex].DryRun = true
		}
		if !result.Changed || stateAfter == stateBefore || !reflect.DeepEqual(preview, result) {
			t.Errorf("step %d: result %+v, expected a change equal to the dry run's %+v", i, result, preview)
		}
		expectMatch(t, env.mustRun("apply", "-f", file), noChangeOutput)
		env.mustKillAndRestartDaemon()
		env.expectState(stateAfter)
		if conns == nil {
			conns = env.mustOpenConnections(netlab.IPv4, 50)
		}
		env.expectConnectionsAlive(conns)
	}
	env.mustApplyYAML("services: []")
	env.expectState("")
}

// expectExportRoundTrips expects that applying the output of "lbctl export", as YAML and as JSON, changes nothing.
func (env *testEnv) expectExportRoundTrips() {
	env.t.Helper()
	stateBefore := env.describeState()
	for _, exportFlags := range []string{"", "--json"} {
		output := env.mustRunShell(env.Balancer.Host, "lbctl export %s | lbctl apply -f - --json", exportFlags)
		expectMatch(env.t, output, `"changed": false`)
	}
	env.expectState(stateBefore)
}

func TestApplyOfExportChangesNothing(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, l2IPv4, 3)
	env.expectExportRoundTrips()

	// Applying a file without the drain key does not undo an earlier "lbctl backend drain".
	file := env.mustWriteServicesFile(webServiceYAML + "    backends: [B0, B1]" + otherServicesYAML)
	env.mustRun("apply", "-f", file)
	env.mustRun("backend", "drain", webService, env.getBackendIPv4(0))
	expectMatch(t, env.mustRun("apply", "-f", file), noChangeOutput)
	env.expectEvenDistribution(netlab.IPv4, env.Backends[1:2])

	// The removal leaves an unused jump hash bucket, which the export must preserve with explicit bucket numbers.
	env.mustRun("backend", "remove", "dns", env.getBackendIPv4(0))
	env.expectExportRoundTrips()
	exported := env.mustRun("export")
	stateBefore := env.describeState()
	env.mustApplyYAML("services: []")
	env.mustApplyYAML("%s", exported)
	env.expectState(stateBefore)

	file = env.mustWriteServicesFile(webServiceYAML + "    backends: [{address: B0, drain: false}, B1]")
	env.mustRun("apply", "-f", file)
	env.expectEvenDistribution(netlab.IPv4, env.Backends[:2])
}

func TestInvalidFilesAreRejectedAndChangeNothing(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{Backends: 2, RoutedBackends: 1})
	env.mustRun("apply", "-f", env.mustWriteServicesFile(webServiceYAML+"    backends: [B0, B1]"))
	conns := env.mustOpenConnections(netlab.IPv4, 50)
	stateBefore := env.describeState()
	// Each file would break connections if the part before its error were applied.
	const withoutB1 = webServiceYAML + "    backends: [B0]\n"
	const changedAffinity = withoutB1 + "    affinity: client\n"
	for _, test := range []struct{ yaml, cause, remedy string }{
		{"", "services.yaml: the file is empty", `services: \[\]`},
		{withoutB1 + "    mode:\n", "line 6: mode: the value is missing", "specify a value"},
		{withoutB1 + "    hsah: ring\n", `line 6: unknown key "hsah"`, `"hash"`},
		{webServiceYAML + "    backends: [B0, ", "line 5: ", "truncated"},
		{webServiceYAML + "    backends:\n", "line 5: backends", "truncated"},
		{webServiceYAML, "line 2: web has backends", "truncated"},
		// Only the daemon can detect the remaining errors.
		{withoutB1 + "  - {address: 'VIP:9999', health: none, backends: [B2]}", env.getBackendIPv4(2).String(), "ipip"},
		{changedAffinity, "connections", "--force"},
	} {
		apply := env.newCommand("apply", "-f", env.mustWriteServicesFile(test.yaml))
		expectFailure(t, apply, exitFailure, test.cause, test.remedy)
		env.expectConnectionsAlive(conns)
		env.expectState(stateBefore)
	}
	env.mustKillAndRestartDaemon()
	env.expectState(stateBefore)
	output := env.mustRun("apply", "--force", "-f", env.mustWriteServicesFile(changedAffinity))
	expectMatch(t, output, "~ affinity: flow -> client", "cuts the connections")
}

func TestApplyReportsFailedFirstHealthChecks(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, l2IPv4, 1)
	yaml := strings.Replace(webServiceYAML, "none", "{type: tcp, port: 9}", 1) + "    backends: [B0]"
	output := env.mustRun("apply", "-f", env.mustWriteServicesFile(yaml))
	expectMatch(t, output, fmt.Sprint(env.getBackendIPv4(0), " failed its first .*check: .*refused"))
}
