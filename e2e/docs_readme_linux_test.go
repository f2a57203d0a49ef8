package e2e

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

const readmeDoc = "README.md"

// getInlineCode returns the first inline code span of the README that starts with prefix.
func getInlineCode(t *testing.T, prefix string) string {
	t.Helper()
	match := regexp.MustCompile("`(" + regexp.QuoteMeta(prefix) + "[^`]*)`").FindStringSubmatch(readDoc(t, readmeDoc))
	if match == nil {
		t.Fatalf("%s has no inline code that starts with %q", readmeDoc, prefix)
	}
	return match[1]
}

func TestREADMEExampleWorks(t *testing.T) {
	t.Parallel()
	testutil.RequireProgram(t, "curl")
	env := newStoppedEnv(t, netlab.Config{})
	for _, port := range []uint16{80, 8080} {
		server := env.mustAddNode(fmt.Sprint("port", port), env.LAN, netlab.PlainVeth)
		testutil.Must(t, server.Serve(netip.AddrPortFrom(server.Addr[netlab.IPv4], port)))
	}
	// In the README, the VIP is the balancer's own address.
	serviceAddr := env.Balancer.Addr.ServerAddr(netlab.IPv4)

	runFlags := strings.Fields(strings.TrimPrefix(getCodeBlocks(t, readmeDoc, "sh daemon"), "lbctl run"))
	daemon, err := env.installation.StartDaemon(runFlags...)
	testutil.Must(t, err)
	addOutput := env.mustRunShell(env.Balancer.Host, "%s", getCodeBlocks(t, readmeDoc, "sh service"))
	expectMatch(t, addOutput, `192.0.2.3 and 192.0.2.4:8080 passed`)
	env.expectConnectionsReach(serviceAddr, "port80", "port8080")
	expectMatch(t, env.mustRunShell(env.Client.Host, "%s %s", getInlineCode(t, "curl "), curlFlags), `^port80(80)?\n$`)
	statusPage := env.mustRunShell(env.Balancer.Host, "curl %s %s", getInlineCode(t, "http://127"), curlFlags)
	expectMatch(t, statusPage, `<title>lbctl`)

	env.mustRunShell(env.Balancer.Host, "%s", getInlineCode(t, "lbctl backend drain"))
	testutil.Must(t, daemon.Stop())
	env.expectConnectionsReach(serviceAddr, "port8080")
	env.mustRunShell(env.Balancer.Host, "%s", getInlineCode(t, "lbctl unload"))
	env.expectUnloaded()
}
