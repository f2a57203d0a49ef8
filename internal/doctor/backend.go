//go:build linux

package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// ethernetMTU is the size in bytes of the largest packets that clients commonly send.
const ethernetMTU = 1500

// A Backend is the daemon's view of one backend of a service.
type Backend struct {
	plan.Backend
	Service spec.Service
	// InterfaceName is the name of the egress interface of the backend's next hop.
	InterfaceName string
	// Routed means that the backend is behind a router.
	Routed bool
	// PathProblem explains why the backend has no next hop. It is empty if there is one.
	PathProblem string
	// Checked means that a health probe was sent to the backend.
	Checked bool
	// Failure is the reason why the probe failed. It is empty if the probe succeeded.
	Failure string
}

func (b Backend) String() string { return fmt.Sprintf("%s of %s", b.Address, b.Service) }

// CheckBackends checks the next hop, the path MTU and the health of each backend.
func CheckBackends(backends []Backend) []api.Finding {
	if len(backends) == 0 {
		return []api.Finding{backendsCheck.newNote("", "there are no active backends to check")}
	}
	var nextHopFindings, mtuFindings, healthFindings []api.Finding
	// Backends of one service with the same MTU usually share the cause, so only the first is reported.
	type serviceMTU struct {
		service spec.Address
		mtu     int
	}
	isMTUReported := map[serviceMTU]bool{}
	for _, backend := range backends {
		if backend.PathProblem != "" {
			fault := nextHopsCheck.newFault(backend.suggestNextHopFix(), "%s: %s", backend, backend.PathProblem)
			nextHopFindings = append(nextHopFindings, fault)
			continue
		}
		mtuKey := serviceMTU{service: backend.Service.Address, mtu: backend.MTU}
		if backend.NextHop.Interface != 0 && backend.MTU < ethernetMTU && !isMTUReported[mtuKey] {
			isMTUReported[mtuKey] = true
			mtuFindings = append(mtuFindings, backend.newLowMTUFinding())
		}
		if backend.Failure != "" {
			healthFindings = append(healthFindings, backend.newHealthFault())
		} else if !backend.Checked {
			healthFindings = append(healthFindings, backendsCheck.newNote("",
				"%s cannot be checked, because this host has no source address other than the VIP", backend))
		}
	}
	findings := nextHopsCheck.defaultToOK(nextHopFindings, "every backend has a next hop")
	reachableCount := len(backends) - len(nextHopFindings)
	if reachableCount == 0 {
		return findings
	}
	return slices.Concat(findings,
		mtuCheck.defaultToOK(mtuFindings, "client packets of %d bytes fit every backend's path MTU", ethernetMTU),
		backendsCheck.defaultToOK(healthFindings, "%d of %d backends pass their checks", reachableCount, len(backends)))
}

// suggestNextHopFix returns a command that resolves b.PathProblem, or "" if no command on this host does.
func (b Backend) suggestNextHopFix() string {
	commands := extractCommands(b.PathProblem)
	switch {
	case b.Routed && b.Service.Mode == spec.L2:
		return fmt.Sprintf("lbctl service set %s --mode ipip", quoteShellWord(b.Service.String()))
	case slices.Contains(commands, "ip route add"):
		return fmt.Sprintf("ip route add %s via GATEWAY", netip.PrefixFrom(b.Address.Addr, b.Address.Addr.BitLen()))
	case len(commands) > 0:
		return commands[0]
	}
	return ""
}

// newLowMTUFinding reports that b.MTU, the size limit for client packets, is below ethernetMTU.
func (b Backend) newLowMTUFinding() api.Finding {
	requiredPathMTU := ethernetMTU
	if b.Service.Mode.Tunnels() {
		requiredPathMTU = plan.CalculatePathMTU(b.Service.Mode, b.Address.Addr, ethernetMTU)
	}
	encapsulationOverhead := requiredPathMTU - ethernetMTU

	// There is a fix only if the limit is on this host: the interface's MTU, or the service's mtu setting.
	var fix string
	switch pathMTU := b.MTU + encapsulationOverhead; {
	case pathMTU >= b.NextHop.MTU:
		fix = fmt.Sprintf("ip link set dev %s mtu %d", quoteShellWord(b.InterfaceName), requiredPathMTU)
	case pathMTU == b.Service.MTU:
		fix = fmt.Sprintf("lbctl service set %s --mtu 0", quoteShellWord(b.Service.String()))
	}

	symptom := fmt.Sprintf("the path to %s carries client packets of only up to %d bytes", b, b.MTU)
	isIPv6 := b.Service.Address.VIP.Is6()
	if isIPv6 && b.MTU < spec.MinIPv6MTU {
		return mtuCheck.newFault(fix, "%s, which is below the IPv6 minimum of %d; raise the path MTU to %d",
			symptom, spec.MinIPv6MTU, requiredPathMTU)
	}
	const tcpIPv4HeaderSize, tcpIPv6HeaderSize = 40, 60
	mss := b.MTU - tcpIPv4HeaderSize
	if isIPv6 {
		mss = b.MTU - tcpIPv6HeaderSize
	}
	return mtuCheck.newNote(fix, "%s, so uploads stall for clients whose path MTU discovery fails; "+
		"raise the path MTU to %d, or set the backends' MSS to %d", symptom, requiredPathMTU, mss)
}

// newHealthFault reports b.Failure. The commands that the failure suggests become a fix to run on the backend.
func (b Backend) newHealthFault() api.Finding {
	// The placeholder DEVICE stands for the backend's interface towards the balancer, which only the backend knows.
	deviceExpression := fmt.Sprintf(`"$(ip route get %s | sed -n 's/.* dev \([^ ]*\).*/\1/p')"`, b.NextHop.Source)
	commands := extractCommands(b.Failure)
	for i, command := range commands {
		commands[i] = strings.Replace(command, "DEVICE", deviceExpression, 1)
	}
	// A backend that answers ARP for the VIP would attract the VIP's traffic away from the balancer.
	if b.Service.Address.VIP.Is4() && strings.Contains(b.Failure, "ip address add") {
		const suppressARP = "sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2"
		commands = slices.Insert(commands, 0, suppressARP)
	}
	finding := backendsCheck.newFault(strings.Join(commands, " && "), "%s: %s", b, b.Failure)
	if len(commands) > 0 {
		finding.FixOn = b.Address.Addr
	}
	return finding
}
