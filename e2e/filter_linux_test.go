package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. A
// forwardingPath, such as l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

// expectNewFlowsDropped sends datagrams on new flows from the client, until one is dropped for reason.
func (env *testEnv) expectNewFlowsDropped(family netlab.Family, reason string) {
	env.t.Helper()
	countBefore := env.getDropCount(reason)
	testutil.WaitUntil(env.t, "a drop with reason "+reason, func() bool {
		for range 5 {
			env.mustSend(env.mustOpenUDPFlow(family), nil)
		}
		return env.getDropCount(reason) > countBefore
	})
}

// formatDenyList returns a file of 1,000 prefixes that includes client. Like many published block lists, it has a
// byte order mark, comments and CRLF line endings.
func formatDenyList(client netip.Addr) string {
	list := fmt.Appendf(nil, "\ufeff# block list\r\n%s ; comment\r\n\r\n", client)
	for i := range 999 {
		list = fmt.Appendf(list, "10.%d.%d.0/24\r\n", i/256, i%256)
	}
	return string(list)
}

func TestSourceFiltersApplyToClientsButNotHealthChecks(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		family := path.vipFamily
		env := newEnvForPath(t, path, 2)
		env.mustAddWebService(path, "udp", env.Backends)
		blockedAddr := env.Client.Addr[family]
		allowedClient := env.mustAddNode("client2", env.ClientLAN, netlab.PlainVeth)
		expectAllowedClientServed := func() {
			t.Helper()
			flow, err := allowedClient.OpenUDPFlow(netlab.VIP.ServerAddr(family))
			testutil.Must(t, err)
			defer flow.Close()
			env.mustQueryBackend(flow)
		}

		denyFile := mustWriteTempFile(t, "deny.txt", formatDenyList(blockedAddr))
		env.mustRun("service", "set", webService, "--deny", "@"+denyFile)
		env.expectNewFlowsDropped(family, "denied")
		expectAllowedClientServed()
		decision := env.explainFlow(netip.AddrPortFrom(blockedAddr, 1)).Decision
		if decision.Drop != "denied" || !strings.Contains(decision.Reason, blockedAddr.String()) {
			t.Errorf("explain's decision = %+v, expected a drop that names %s", decision, blockedAddr)
		}
		status := env.mustRun("status", "--json")
		if env.getOnlyService().Deny.Prefixes != 1000 || strings.Contains(status, "10.3.0.0") {
			t.Errorf("expected the status to count 1000 prefixes and not to list them:\n%s", status)
		}

		env.mustRestartDaemon()
		env.expectNewFlowsDropped(family, "denied")
		env.expectExportRoundTrips()
		diff := env.mustRunShell(env.Balancer.Host, "lbctl export | sed s/10.3.0.0/11.3.0.0/ | lbctl apply -f -")
		expectMatch(t, diff, `~ deny: 1000 prefixes -> 1000 prefixes; adds 11.3.0.0/24; removes 10.3.0.0/24`)

		// The allow list does not contain the balancer's address, which is the source of its health probes.
		env.mustRun("service", "set", webService, "--deny", "none", "--allow", allowedClient.Addr[family],
			"--allow", "10.0.0.0/8,fc00::/7", "--health", "{type: udp, send: hello, expect: hello}")
		env.expectNewFlowsDropped(family, "not_allowed")
		expectAllowedClientServed()
		backendAddr := env.Backends[0].Addr[path.backendFamily]
		env.mustRun("backend", "remove", webService, backendAddr)
		checks := env.mustRunJSON[api.Result]("backend", "add", webService, backendAddr).Checks
		if !slices.Equal(checks, []api.FirstCheck{{Backend: api.Endpoint{Addr: backendAddr}, Passed: true}}) {
			t.Errorf("first checks = %+v, expected one that passed", checks)
		}

		env.mustRun("service", "set", webService, "--allow", "none")
		env.mustQueryBackend(env.mustOpenUDPFlow(family))
	})
}

func TestRateLimitsDoNotAffectOpenFlows(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, l2IPv4, 2)
	env.mustAddWebService(l2IPv4, "udp", env.Backends)
	openFlow := env.mustOpenUDPFlow(netlab.IPv4)
	env.mustQueryBackend(openFlow)
	for _, test := range []struct {
		clientRate, serviceRate int
		dropReason              string
	}{{1, 0, "over_client_rate"}, {0, 1, "over_service_rate"}} {
		env.mustRun("service", "set", webService, "--client-rate", test.clientRate, "--service-rate", test.serviceRate)
		env.expectNewFlowsDropped(netlab.IPv4, test.dropReason)
		for range 20 {
			env.mustQueryBackend(openFlow)
		}
	}
	// A UDP rate limit needs flow entries to tell new flows from open ones.
	expectFailure(t, env.newCommandLine("service set web --tracking none"), exitFailure, `UDP flows`, `always`)
}

func TestInvalidAdmissionFlagsAreRejected(t *testing.T) {
	t.Parallel()
	env := newWebEnv(t, 1)
	output := env.mustRun("service", "set", webService, "--allow", "2001:db8::/32", "--dry-run")
	expectMatch(t, output, `every client is dropped`)
	for line, cause := range map[string]string{
		"service set web --allow 10.0.0.0/33":         `not an IP address or a prefix`,
		"service set web --allow @/dev/null":          `no prefix`,
		"service set web --allow=":                    `no prefix`,
		"service set web --client-rate -1":            `client_rate`,
		"backend set web 192.0.2.1 --server-id 12345": `two hex digits`,
	} {
		expectFailure(t, env.newCommandLine(line), exitUsage, cause, `--help`)
	}
}
