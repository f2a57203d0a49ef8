package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// Each flow hashes to a slot of its service's slot table, and the slot's owner is a backend. After its owner changes, a
// slot is adopting (it records its flows in flow entries), then holding (it uses those entries but adds none), and then
// settled.

func TestExplainAndFlowsDuringDrain(t *testing.T) {
	t.Parallel()
	f := newDrainFixture(t, "tcp", 15*time.Minute)
	oldOwner := f.getBackendIPv4(0)
	newOwner := f.getBackendIPv4(1)
	conns := f.mustOpenConnections(netlab.IPv4, 5)
	f.mustFlushDelayedACKs(conns)
	client := conns[0].LocalAddr()
	oldOwnerMAC := f.getLink(f.Backends[0].Eth0).Attrs().HardwareAddr
	expectMatch(t, f.mustRun("explain", webService, client),
		`\d+, settled`, fmt.Sprint("Any packet goes to ", oldOwner), oldOwnerMAC.String())
	expectMatch(t, f.mustRun("flows"), "No tracked flows", "settled slots have no entry")

	f.mustAddReplacementAndDrain()
	explanation := f.explainFlow(client)
	if explanation.SlotState != api.Adopting || explanation.Previous.Addr != oldOwner || explanation.AdoptingFor == 0 {
		t.Errorf("explanation = %+v, expected an adopting slot whose previous owner is %s", explanation, oldOwner)
	}
	if explanation.Entry != nil || explanation.Backend.Addr != oldOwner || explanation.SYN.Backend.Addr != newOwner {
		t.Errorf("explanation = %+v, expected no entry, data to %s and a SYN to %s", explanation, oldOwner, newOwner)
	}
	f.expectConnectionsAlive(conns)
	expectMatch(t, f.mustRun("explain", webService, client, "--json"), fmt.Sprintf(`(?m)^  "backend": "%s"`, oldOwner))
	expectMatch(t, f.mustRun("explain", webService, client),
		fmt.Sprintf(`Entry: +%s, open`, oldOwner), `\(draining\)`, "has an entry")

	f.mustOpenConnections(netlab.IPv4, 3)
	for filter, expectedCount := range map[string]int{
		"":                                 8,
		"web --limit 2":                    2,
		fmt.Sprint("--backend ", newOwner): 3,
		fmt.Sprint("--state open --client ", client.Addr()): 8,
		"--state closed":      0,
		"--client 10.0.0.0/8": 0,
	} {
		var flows []api.Flow
		testutil.Must(t, f.getCLI(f.Balancer.Host).RunJSON(&flows, strings.Fields("flows "+filter)...))
		if len(flows) != expectedCount {
			t.Errorf("lbctl flows %s lists %+v, expected %d flows", filter, flows, expectedCount)
		}
	}
	expectMatch(t, f.mustRun("flows", webService), fmt.Sprintf(`80/tcp +%s +%s +open +1\dm`, client, oldOwner))
}

func TestExplainAndFlowsRejectInvalidQueries(t *testing.T) {
	t.Parallel()
	const client = "198.51.100.2:40000"
	env := newWebEnv(t, 1)
	rangeService := fmt.Sprint(netlab.VIP[netlab.IPv4], ":1-1023")
	env.mustAddService(rangeService, l2IPv4, nil)
	expectMatch(t, env.mustRun("explain", rangeService, client, "--port", 443), "dropped as no_backend")

	expectFailure(t, env.newCommand("explain", rangeService, client), exitFailure, "--port")
	expectFailure(t, env.newCommand("explain", rangeService, client, "--port", 80), exitFailure, "narrower")
	expectFailure(t, env.newCommandLine("explain web [2001:db8::7]:1"), exitFailure, "family")
	expectFailure(t, env.newCommandLine("explain web 198.51.100.2"), exitUsage, "address and (a )?port")
	expectFailure(t, env.newCommandLine("flows other"), exitFailure, "no service")
	expectFailure(t, env.newCommandLine("flows --state bogus"), exitUsage, "half-open")
}

func TestCaptureFlowsAndExplainShowNATTranslation(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, natIPv4, 1)
	backendAddr := env.getBackendIPv4(0)
	// The first NAT service replaces the XDP program, and the capture must continue across that.
	capture := env.startCapture("-c", 2)
	env.mustAddWebService(natIPv4, "udp", env.Backends)
	flow := env.mustOpenUDPFlow(netlab.IPv4)
	env.mustQueryBackend(flow)
	capture.expectExit(exitSuccess)
	expectMatch(t, capture.stdout.String(),
		fmt.Sprint("forwarded to ", backendAddr), fmt.Sprintf(`answering %s > .*forwarded to client`, flow.LocalAddr()))

	translation := fmt.Sprintf(`translated to %s:\d+ > %s:80`, env.Balancer.Addr[netlab.IPv4], backendAddr)
	expectMatch(t, env.mustRun("flows"), translation)
	expectMatch(t, env.mustRun("explain", webService, flow.LocalAddr()), translation, "has an entry")
}
