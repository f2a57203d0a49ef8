package health

import (
	"context"
	"time"

	"github.com/lbctl/lbctl/internal/health/probe"
	"github.com/lbctl/lbctl/internal/spec"
)

// A prober performs the network I/O of a [Checker].
type prober interface {
	// runProbe makes one attempt of the target's health check. The context carries the timeout.
	runProbe(context.Context, Target) probeResult
	// runDiagnosticProbes determines which other packets, such as pings, reach a backend that does not reply to its
	// health probe.
	runDiagnosticProbes(context.Context, Target) reachability
	// isLocal reports whether the target's probes stay on this host.
	isLocal(Target) bool
	close()
}

// A probeResult is the outcome of one probe.
type probeResult struct {
	startTime time.Time
	// err is nil if the probe succeeded.
	err error
	// noReply means that no packet was received, not even a TCP reset or an ICMP error.
	noReply bool
	// isInconclusive means that the probe failed on this host, for example because no socket was available.
	isInconclusive bool
	// reachability is set if noReply is true and the diagnostic probes ran.
	reachability reachability
}

// A networkProber is the prober for real backends.
type networkProber struct {
	stack   *probe.Stack
	caFiles caFileCache
}

func (p *networkProber) close() { p.stack.Close() }

func (p *networkProber) isLocal(target Target) bool {
	return !target.hasPath() && probe.IsLocalAddress(target.Address.Addr())
}

func (p *networkProber) runProbe(ctx context.Context, target Target) probeResult {
	if target.Check.Type == spec.PingCheck {
		return classifyConnectError(target, p.stack.Ping(ctx, target.Path, target.Address.Addr()))
	}
	conn, err := p.stack.Dial(ctx, target.Path, target.Check.Protocol(), target.Address)
	if err != nil {
		return classifyConnectError(target, err)
	}
	defer conn.Close()
	if target.Check.Type == spec.TCPCheck {
		return probeResult{}
	}
	// Closing conn enforces the timeout, because it unblocks every read.
	stopClosing := context.AfterFunc(ctx, func() { conn.Close() })
	defer stopClosing()

	switch target.Check.Type {
	case spec.DNSCheck:
		return probeDNS(conn, target)
	case spec.UDPCheck:
		return probeUDP(conn, target)
	}
	if target.Check.UsesTLS() {
		tlsConn, err := p.startTLS(conn, target)
		if err != nil {
			return probeResult{err: err}
		}
		defer tlsConn.Close()
		return probeResult{err: probeHTTPOrGRPC(ctx, tlsConn, target)}
	}
	return probeResult{err: probeHTTPOrGRPC(ctx, conn, target)}
}
