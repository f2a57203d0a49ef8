//go:build linux

package reconcile

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/cluster"
	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/netstate"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

var errInjected = errors.New("injected failure")

// faultInjector records the fallible calls of the fake store and the fake data plane, and fails selected calls.
type faultInjector struct {
	// calls has one element per call, such as "Install 203.0.113.1:80/tcp".
	calls []string
	// A call fails if its index in calls is in failingIndexes, or if it equals failingCall.
	failingIndexes []int
	failingCall    string
}

func (f *faultInjector) recordCall(call string) error {
	f.calls = append(f.calls, call)
	if call == f.failingCall || slices.Contains(f.failingIndexes, len(f.calls)-1) {
		return errInjected
	}
	return nil
}

// fakeStore keeps the spec (the configured services) in memory.
type fakeStore struct {
	faults        *faultInjector
	services      map[spec.Address]spec.Service
	isInitialized bool
}

func (s *fakeStore) IsInitialized() bool { return s.isInitialized }

func (s *fakeStore) Load() (*spec.Spec, error) {
	loaded := spec.New()
	for _, service := range s.services {
		loaded.Put(service)
	}
	return loaded, nil
}

func (s *fakeStore) Commit(put []spec.Service, remove []spec.Address) error {
	if err := s.faults.recordCall("Commit"); err != nil {
		return err
	}
	s.isInitialized = true
	for _, address := range remove {
		delete(s.services, address)
	}
	for _, service := range put {
		s.services[service.Address] = service
	}
	return nil
}

// fakeChecker reports every backend as up, until setState changes a backend.
type fakeChecker struct {
	watched     HealthStates
	transitions []health.Transition
}

// setState changes the state of a watched backend and queues the transition, as a finished probe does.
func (c *fakeChecker) setState(backend spec.BackendKey, state health.State) {
	state.Known = true
	state.Since = time.Now()
	c.transitions = append(c.transitions, health.Transition{Key: backend, Previous: c.watched[backend], Current: state})
	c.watched[backend] = state
}

func (c *fakeChecker) CheckOnce(_ context.Context, targets []health.Target) []health.State {
	return slices.Repeat([]health.State{{Known: true, Up: true}}, len(targets))
}

func (c *fakeChecker) Watch(target health.Target, initial health.State) {
	if _, isWatched := c.watched[target.Key]; !isWatched {
		c.watched[target.Key] = initial
	}
}

func (c *fakeChecker) Unwatch(backend spec.BackendKey)               { delete(c.watched, backend) }
func (c *fakeChecker) GetState(backend spec.BackendKey) health.State { return c.watched[backend] }

func (c *fakeChecker) TakeTransitions() []health.Transition {
	transitions := c.transitions
	c.transitions = nil
	return transitions
}

const fakeInterfaceIndex = 2

var fakeHostAddress = netip.MustParseAddr("192.0.2.254")

// fakeResolver describes a host with one interface. Every backend is on its link, unless the paths map has an entry for
// it.
type fakeResolver struct {
	paths            map[netip.Addr]netstate.Path
	changedAddresses []netip.Addr
	watched          map[netip.Addr]bool
	// awaitedBackends has the backends for which the real resolver would have waited for ARP.
	awaitedBackends []netip.Addr
}

func (r *fakeResolver) GetPath(backend netip.Addr) netstate.Path {
	if path, ok := r.paths[backend]; ok {
		return path
	}
	return netstate.Path{IsOnLinkOrLocal: true, NextHop: plan.NextHop{
		Interface: fakeInterfaceIndex,
		MAC:       [6]byte{2, 0, 0, 0, 0, backend.As4()[3]},
		Source:    fakeHostAddress,
		MTU:       1500,
		OnLink:    true,
	}}
}

func (r *fakeResolver) WaitForNextHops(backends []netip.Addr) {
	r.awaitedBackends = append(r.awaitedBackends, backends...)
}

func (r *fakeResolver) Watch(backends []netip.Addr) {
	for _, backend := range backends {
		r.watched[backend] = true
	}
}

func (r *fakeResolver) TakeChangedAddresses() []netip.Addr {
	changed := r.changedAddresses
	r.changedAddresses = nil
	return changed
}

func (r *fakeResolver) Unwatch(backend netip.Addr)             { delete(r.watched, backend) }
func (r *fakeResolver) WatchVIP(vip netip.Addr) bool           { return r.IsLocalAddress(vip) }
func (r *fakeResolver) UnwatchVIP(netip.Addr)                  {}
func (r *fakeResolver) IsLocalAddress(address netip.Addr) bool { return address == fakeHostAddress }
func (r *fakeResolver) IsOnlyAddress(address netip.Addr) bool  { return address == fakeHostAddress }
func (r *fakeResolver) FindHostAddress(netip.Addr) netip.Addr  { return fakeHostAddress }
func (r *fakeResolver) SetInterfaces([]int)                    {}
func (r *fakeResolver) MTUs() map[int]int                      { return nil }
func (r *fakeResolver) MACs() [][6]byte                        { return nil }

// fakeCluster is a standalone node that records the advertised services, and yields the queued actions.
type fakeCluster struct {
	*cluster.Standalone
	advertised        map[spec.Address]plan.Service
	peerOnlyBackends  []spec.Endpoint
	queuedActions     []cluster.Actions
	rejectedFlowCount int
}

func (c *fakeCluster) UpdateService(planned plan.Service) { c.advertised[planned.Address] = planned }
func (c *fakeCluster) RemoveService(service spec.Address) { delete(c.advertised, service) }
func (c *fakeCluster) RecordRejectedFlows(count int)      { c.rejectedFlowCount += count }

func (c *fakeCluster) ListPeerOnlyBackends(plan.Service) []spec.Endpoint { return c.peerOnlyBackends }

func (c *fakeCluster) NextActions() (cluster.Actions, bool) {
	if len(c.queuedActions) == 0 {
		return cluster.Actions{}, false
	}
	actions := c.queuedActions[0]
	c.queuedActions = c.queuedActions[1:]
	return actions, true
}

func listSortedAddresses[Value any](services map[spec.Address]Value) []spec.Address {
	return slices.SortedFunc(maps.Keys(services), spec.Address.Compare)
}
