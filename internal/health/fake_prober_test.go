package health

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
)

// A probeOutcome selects how the probes of a fake backend end.
type probeOutcome int

const (
	outcomeSuccess probeOutcome = iota
	// outcomeRefused fails immediately with an error from the backend.
	outcomeRefused
	// outcomeFiltered times out, but the host replies to the diagnostic probes, such as pings.
	outcomeFiltered
	// outcomeUnreachable times out, and so do the diagnostic probes.
	outcomeUnreachable
	// outcomeNoSocket fails before a packet is sent, because the balancer cannot open a socket.
	outcomeNoSocket
	// outcomeStalled returns stallDuration after its start, long after its timeout, as in a paused process.
	outcomeStalled
)

const stallDuration = 2 * time.Second

var stateUp = State{Known: true, Up: true}

// newTestTarget returns the default TCP check of the backend with the given index. All backends share one service.
func newTestTarget(index int) Target {
	service := spec.Address{
		VIP: netip.MustParseAddr("203.0.113.1"), Ports: spec.Ports{First: 80, Last: 80}, Protocol: spec.TCP,
	}
	backend := getBackendAddr(index)
	return Target{
		Key:     spec.BackendKey{Service: service, Backend: spec.Endpoint{Addr: backend}},
		Check:   spec.NewHealth(spec.TCPCheck, spec.DefaultCheckInterval),
		OnDown:  spec.Keep,
		Address: netip.AddrPortFrom(backend, 80),
	}
}

func getBackendAddr(index int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 0, byte(index >> 8), byte(index)})
}

// A fakeProber simulates backends, and fails the test if two probes of one backend overlap.
type fakeProber struct {
	t *testing.T
	// localAddr is the backend that counts as the balancer's own host.
	localAddr netip.Addr

	mu         sync.Mutex
	outcomes   map[netip.Addr]probeOutcome
	startTimes map[netip.Addr][]time.Time
	isProbing  map[netip.Addr]bool
}

func (p *fakeProber) runProbe(ctx context.Context, target Target) probeResult {
	addr := target.Key.Backend.Addr
	p.mu.Lock()
	if p.isProbing[addr] {
		p.t.Errorf("two probes of %s overlap", addr)
	}
	p.isProbing[addr] = true
	p.startTimes[addr] = append(p.startTimes[addr], time.Now())
	outcome := p.outcomes[addr]
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.isProbing[addr] = false
	}()
	switch outcome {
	case outcomeSuccess:
		return probeResult{}
	case outcomeRefused:
		return probeResult{err: errors.New("refused")}
	case outcomeNoSocket:
		return probeResult{err: errors.New("no socket"), isInconclusive: true}
	case outcomeStalled:
		time.Sleep(stallDuration)
	}
	<-ctx.Done()
	return probeResult{err: ctx.Err(), noReply: true}
}

func (p *fakeProber) runDiagnosticProbes(_ context.Context, target Target) reachability {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.outcomes[target.Key.Backend.Addr] == outcomeUnreachable {
		return hostUnreachable
	}
	return hostReachableByPing
}

func (p *fakeProber) isLocal(target Target) bool { return target.Key.Backend.Addr == p.localAddr }

func (p *fakeProber) close() {}

// A checkerFixture is a checker with a fake prober. Its methods identify backends by index.
type checkerFixture struct {
	t       *testing.T
	checker *Checker
	prober  *fakeProber
}

// runWithFakeClock runs test in a synctest bubble, where sleeping advances a simulated clock.
func runWithFakeClock(t *testing.T, test func(*testing.T, checkerFixture)) {
	synctest.Test(t, func(t *testing.T) {
		prober := &fakeProber{
			t:          t,
			outcomes:   map[netip.Addr]probeOutcome{},
			startTimes: map[netip.Addr][]time.Time{},
			isProbing:  map[netip.Addr]bool{},
		}
		checker := newCheckerWithProber(prober)
		defer checker.Close()
		test(t, checkerFixture{t: t, checker: checker, prober: prober})
	})
}

// advanceClock advances the simulated clock, and waits until all goroutines are idle.
func advanceClock(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

// watchBackends watches the backends 0 to backendCount-1, which are initially up. modify, if not nil, edits each
// target.
func (f checkerFixture) watchBackends(backendCount int, modify func(*Target)) {
	for index := range backendCount {
		target := newTestTarget(index)
		if modify != nil {
			modify(&target)
		}
		f.checker.Watch(target, stateUp)
	}
}

func (f checkerFixture) setOutcome(outcome probeOutcome, indexes ...int) {
	f.prober.mu.Lock()
	defer f.prober.mu.Unlock()
	for _, index := range indexes {
		f.prober.outcomes[getBackendAddr(index)] = outcome
	}
}

func (f checkerFixture) getProbeTimes(index int) []time.Time {
	f.prober.mu.Lock()
	defer f.prober.mu.Unlock()
	return f.prober.startTimes[getBackendAddr(index)]
}

func (f checkerFixture) getState(index int) State {
	return f.checker.GetState(newTestTarget(index).Key)
}

// advanceUntil advances the clock until the state of backend 0 satisfies condition. It returns the elapsed time,
// and the number of that backend's probes that started in it.
func (f checkerFixture) advanceUntil(condition func(State) bool) (elapsed time.Duration, probeCount int) {
	f.t.Helper()
	const timeout = 5 * time.Minute
	start := time.Now()
	initialProbeCount := len(f.getProbeTimes(0))
	for !condition(f.getState(0)) {
		advanceClock(10 * time.Millisecond)
		if time.Since(start) > timeout {
			f.t.Fatalf("the state is still %+v after %s", f.getState(0), timeout)
		}
	}
	return time.Since(start), len(f.getProbeTimes(0)) - initialProbeCount
}

// expectNoCut advances the clock by duration, and fails if any backend's connections were cut, that is, moved to other
// backends.
func (f checkerFixture) expectNoCut(duration time.Duration) {
	f.t.Helper()
	advanceClock(duration)
	for _, transition := range f.checker.TakeTransitions() {
		if transition.Current.Cut {
			f.t.Fatalf("the connections of %s were cut: %+v", transition.Key.Backend, transition.Current)
		}
	}
}

func isUp(state State) bool     { return state.Up }
func isDown(state State) bool   { return state.Known && !state.Up }
func isCut(state State) bool    { return state.Cut }
func isNotCut(state State) bool { return !state.Cut }
