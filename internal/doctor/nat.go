//go:build linux

package doctor

import (
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/lbctl/lbctl/api"
)

// NAT is the daemon's view of its services in NAT mode.
type NAT struct {
	// Problems describe faults of the host's SNAT ports and SNAT addresses.
	Problems []string
	// PortCount is the number of SNAT ports for each pair of SNAT address and backend.
	PortCount int
	// PreserveClientBackends are the backends of the services that set preserve_client, which disables source NAT.
	PreserveClientBackends []PreserveClientBackend
}

// A PreserveClientBackend sees the clients' real addresses, so it must route its replies through this host.
type PreserveClientBackend struct {
	Backend
	// HalfOpenCount and EstablishedCount count the backend's TCP connections without and with a complete handshake.
	HalfOpenCount, EstablishedCount int
}

// Check returns the findings about the SNAT ports and addresses, IP forwarding, and the backends' return routes.
func (n NAT) Check() []api.Finding {
	var findings []api.Finding
	for _, problem := range n.Problems {
		fix := strings.Join(extractCommands(problem), " && ")
		findings = append(findings, natCheck.newFault(fix, "%s", problem))
	}
	findings = natCheck.defaultToOK(findings, "each SNAT address has %d ports for each backend", n.PortCount)
	if len(n.PreserveClientBackends) == 0 {
		return findings
	}

	var routeFindings []api.Finding
	isSysctlReported := map[string]bool{}
	for _, backend := range n.PreserveClientBackends {
		if backend.EstablishedCount == 0 && backend.PathProblem == "" {
			routeFindings = append(routeFindings, backend.newReturnRouteFinding())
		}
		sysctl := getForwardingSysctl(backend.Address.Addr)
		if !isSysctlReported[sysctl] && !isSysctlEnabled(sysctl) {
			isSysctlReported[sysctl] = true
			findings = append(findings, natCheck.newNote("sysctl -w "+sysctl+"=1",
				"IP forwarding is disabled, so %s cannot open outbound connections through this host", backend))
		}
	}
	routeFindings = natCheck.defaultToOK(routeFindings, "every backend with preserve_client replies through this host")
	return append(findings, routeFindings...)
}

// newReturnRouteFinding returns the finding for a backend with no established connection to prove its return route.
func (b PreserveClientBackend) newReturnRouteFinding() api.Finding {
	if b.HalfOpenCount == 0 {
		return natCheck.newNote("", "%s has no TCP connection yet, so it is unknown whether it replies through "+
			"this host, as preserve_client requires", b)
	}
	finding := natCheck.newFault("", "none of %d handshakes with %s has completed; "+
		"with preserve_client, the backend's route to the clients must go through this host", b.HalfOpenCount, b)
	if !b.Routed {
		finding.Fix = fmt.Sprintf("ip route replace default via %s", b.NextHop.Source)
		finding.FixOn = b.Address.Addr
	}
	return finding
}

// getForwardingSysctl returns the name of the sysctl that enables IP forwarding for the address family of addr.
func getForwardingSysctl(addr netip.Addr) string {
	if addr.Is4() {
		return "net.ipv4.ip_forward"
	}
	return "net.ipv6.conf.all.forwarding"
}

// isSysctlEnabled returns false for a sysctl that does not exist.
func isSysctlEnabled(name string) bool {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.HasPrefix(string(value), "1")
}
