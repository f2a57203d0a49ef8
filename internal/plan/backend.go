package plan

import (
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
)

// BackendHealth is the health check's input to the plan of one backend.
type BackendHealth struct {
	// Failing is set while the health check marks the backend down.
	Failing bool
	// Cut is set if the backend's existing connections must end. Their packets then go to other
	// backends, as if the backend had been removed.
	Cut bool
}

// A Backend is the planned state of one backend of a service.
type Backend struct {
	spec.Backend
	BackendHealth
	// NextHop is zero if the backend is unreachable.
	NextHop NextHop
	// MTU is the size in bytes of the largest client packet that can be forwarded to the backend.
	MTU int
	// Serving is set if the backend receives new connections.
	Serving bool
	// Down is set if the backend is unhealthy and not serving. An unhealthy backend serves when the service fails open.
	Down bool
	// PeerOnly is set if the backend is configured on another cluster node, but not on this one.
	PeerOnly bool
	// CutDeferred is set instead of Cut while another cluster node still forwards connections to the backend.
	CutDeferred bool
	// SlowStartPercent is the percentage of its normal share of flows that the backend receives
	// during slow start, from 1 to 95. It is 0 outside slow start.
	SlowStartPercent uint8
	// SlowStartTime is the time at which slow start began.
	SlowStartTime time.Time
}

// IsHealthy reports whether b is reachable and passes its health check.
func (b Backend) IsHealthy() bool { return !b.Failing && b.isReachable() }

// ShouldMoveUDPFlows reports whether even the active UDP flows of b must move to other backends
// after the idle timeout. That applies to a draining backend and to a backup that is not serving.
func (b Backend) ShouldMoveUDPFlows() bool {
	return !b.PeerOnly && (b.Draining() || !b.Serving && !b.Down)
}

func (b Backend) isReachable() bool { return b.NextHop != NextHop{} }

func isServing(backend Backend) bool { return backend.Serving }

// buildBackend combines a configured backend with its health state, next hop and MTU.
func (s Service) buildBackend(configured spec.Backend, network Observations, health BackendHealth) Backend {
	addr := configured.Address.Addr
	hop := network.NextHops[addr]
	if !s.canForwardVia(hop) {
		hop = NextHop{}
	}
	if s.Mode.Tunnels() {
		hop.Source = network.SelectTunnelSource(hop)
	}
	return Backend{
		Backend:       configured,
		BackendHealth: health,
		NextHop:       hop,
		MTU:           s.calculateClientMTU(addr, hop.MTU, network.PathMTUs[addr]),
	}
}

// selectServingBackends sends new connections to the first priority tier that contains a backend
// that is not draining. The last three tiers fail open: they forward to unhealthy backends instead of dropping the
// packets.
func (s *Service) selectServingBackends() {
	tiers := []struct {
		includes func(Backend) bool
		allDown  bool
	}{
		{func(b Backend) bool { return b.IsHealthy() && !b.Backup }, false},
		{Backend.IsHealthy, false},
		// Prefer backends whose connections are not being terminated (Cut). The policy spec.Reset sets Cut on every
		// failing backend, so Cut is ignored under that policy.
		{func(b Backend) bool { return b.isReachable() && (!b.Cut || s.OnDown == spec.Reset) }, true},
		{Backend.isReachable, true},
		{func(Backend) bool { return true }, true},
	}
	var isSelected func(Backend) bool
	for _, tier := range tiers {
		isSelected = func(b Backend) bool { return !b.Draining() && tier.includes(b) }
		if slices.ContainsFunc(s.Backends, isSelected) {
			s.AllDown = tier.allDown
			break
		}
	}
	for i := range s.Backends {
		backend := &s.Backends[i]
		backend.Serving = isSelected(*backend)
		backend.Down = !backend.IsHealthy() && !backend.Serving
		backend.Cut = backend.Cut && backend.Down
	}
}
