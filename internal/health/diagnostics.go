package health

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/health/probe"
	"github.com/lbctl/lbctl/internal/spec"
)

// A reachability is the result of the diagnostic probes, which run when a health probe gets no reply. The values
// are ordered: a higher one proves that more of the path from the balancer to the VIP works.
type reachability int

const (
	// reachabilityUnknown means that the diagnostic probes did not run.
	reachabilityUnknown reachability = iota
	// hostUnreachable means that no diagnostic probe got a reply.
	hostUnreachable
	// hostReachableByTCP means that the backend's own address replies to a TCP SYN, but not to a ping.
	hostReachableByTCP
	// hostReachableByPing means that the backend's own address replies to a ping.
	hostReachableByPing
	// hostReachableByTunnel means that the backend's own address replies to an encapsulated ping.
	hostReachableByTunnel
	// vipReachable means that the VIP replies to a ping that was forwarded like a client packet.
	vipReachable
)

func (r reachability) isHostReachable() bool { return r > hostUnreachable }

// runDiagnosticProbes runs the applicable diagnostic probes concurrently until ctx is done, and returns the highest
// reachability that they prove. A TCP reset or an ICMP rejection counts as a reply.
func (p *networkProber) runDiagnosticProbes(ctx context.Context, target Target) reachability {
	var (
		mu      sync.Mutex
		highest = hostUnreachable
		probes  sync.WaitGroup
	)
	startProbe := func(proven reachability, send func() error) {
		probes.Go(func() {
			if err := send(); err == nil || isRefusedOrRejected(err) {
				mu.Lock()
				defer mu.Unlock()
				highest = max(highest, proven)
			}
		})
	}
	backendAddr := target.Key.Backend.Addr
	startProbe(hostReachableByPing, func() error { return p.stack.Ping(ctx, probe.Path{}, backendAddr) })
	if target.hasPath() && target.Check.Type != spec.PingCheck {
		startProbe(vipReachable, func() error { return p.stack.Ping(ctx, target.Path, target.Path.VIP) })
	}
	if target.canProbeTunnel() {
		startProbe(hostReachableByTunnel, func() error { return p.stack.Ping(ctx, target.Path, backendAddr) })
	}

	// A TCP handshake uses more resources than the pings, so it starts only if they get no reply within a quarter of
	// the remaining timeout.
	deadline, _ := ctx.Deadline()
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(deadline) / 4):
		mu.Lock()
		if !highest.isHostReachable() && target.hasPath() {
			startProbe(hostReachableByTCP, func() error { return p.connectToBackendAddress(ctx, target) })
		}
		mu.Unlock()
	}
	probes.Wait()
	return highest
}

// connectToBackendAddress tries a TCP handshake with the backend's own address, through an ordinary socket.
func (p *networkProber) connectToBackendAddress(ctx context.Context, target Target) error {
	port := cmp.Or(target.Address.Port(), target.Key.Service.Ports.First)
	conn, err := p.stack.Dial(ctx, probe.Path{}, spec.TCP, netip.AddrPortFrom(target.Key.Backend.Addr, port))
	if err != nil {
		return err
	}
	conn.Close()
	return nil
}

// explainNoReply returns the cause and a remedy for a probe of target that got no reply and failed with err.
func explainNoReply(target Target, err error, diagnosis reachability) string {
	symptom := fmt.Sprintf("no reply from %s within %s", target.formatAddress(), target.Check.Timeout)
	if !isTimeout(err) {
		symptom = fmt.Sprintf("cannot reach %s: %v", target.formatAddress(), findRootCause(err))
	}
	backend := target.Key.Backend
	switch {
	case diagnosis == reachabilityUnknown:
		return symptom
	case diagnosis == hostUnreachable:
		return fmt.Sprintf("%s, and the host is unreachable at %s: verify that it is running and connected",
			symptom, backend)
	case target.hasPath() && diagnosis != vipReachable:
		return fmt.Sprintf("the host replies at %s but not at the VIP %s: %s",
			backend, target.Path.VIP, suggestBackendSetup(target, diagnosis))
	case target.Check.Protocol() == spec.UDP:
		return symptom + ", although the host replies to pings: " +
			"a firewall drops the port, or the server ignores the request or replies from another address"
	}
	return symptom + ", although the host replies to pings: a firewall drops the port, or the server's backlog is full"
}

// suggestBackendSetup returns the remedy for a backend that replies at its own address but not at the VIP.
// Package doctor extracts the commands in single quotes.
func suggestBackendSetup(target Target, diagnosis reachability) string {
	path := target.Path
	addVIP := fmt.Sprintf("add the VIP there ('ip address add %s dev lo')",
		netip.PrefixFrom(path.VIP, path.VIP.BitLen()))
	runDecapsulator := fmt.Sprintf("run a decapsulator there ('lbctl decap --interface DEVICE --from %s')",
		path.NextHop.Source)
	switch {
	case !target.isTunneled() && diagnosis == hostReachableByTCP:
		return addVIP + ", and allow the probes in its firewall"
	case !target.isTunneled(), diagnosis == hostReachableByTunnel:
		return addVIP
	case target.canProbeTunnel() && diagnosis == hostReachableByPing:
		return fmt.Sprintf("it does not decapsulate %s; %s, and allow the tunnel in all firewalls",
			path.Mode, runDecapsulator)
	}
	return "it lacks the VIP or a decapsulator; " + addVIP + " and " + runDecapsulator
}
