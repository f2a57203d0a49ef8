package health

// A target is the health check of one backend, and a transition is a change of its state. A pool is the backends of one
// service. The rise and fall counts are the consecutive successes and failures that bring a backend up and down.

import (
	"context"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/health/probe"
	"github.com/lbctl/lbctl/internal/spec"
)

// A Checker runs the health checks of a set of targets. It is safe for concurrent use. Only [Checker.CheckOnce]
// and [Checker.Close] wait for probes.
type Checker struct {
	prober prober
	// epoch is the origin from which probe start times are aligned to timerGranularity.
	epoch            time.Time
	transitionsReady chan struct{}
	runningProbes    sync.WaitGroup

	mu          sync.Mutex
	checks      map[spec.BackendKey]*scheduledCheck
	pools       map[spec.Address]*poolStatus
	transitions []Transition
	// nextImmediateStart is the earliest start time of the next probe that starts on demand rather than at its
	// interval.
	nextImmediateStart time.Time
	isClosed           bool
}

// NewChecker returns a checker that sends probes through transport, and reads from transport until the transport is
// closed.
func NewChecker(transport probe.Transport) (*Checker, error) {
	stack, err := probe.NewStack(transport)
	if err != nil {
		return nil, err
	}
	return newCheckerWithProber(&networkProber{stack: stack}), nil
}

func newCheckerWithProber(prober prober) *Checker {
	return &Checker{
		prober:           prober,
		epoch:            time.Now(),
		transitionsReady: make(chan struct{}, 1),
		checks:           map[spec.BackendKey]*scheduledCheck{},
		pools:            map[spec.Address]*poolStatus{},
	}
}

// Close stops all health checks, and waits for their running probes to return.
func (c *Checker) Close() {
	c.mu.Lock()
	c.isClosed = true
	for _, check := range c.checks {
		c.removeCheck(check)
	}
	c.mu.Unlock()
	c.runningProbes.Wait()
	c.prober.close()
}

// CheckOnce probes all targets once, concurrently, and returns their states in the same order. The state of a target
// whose probe was cancelled through ctx has Known set to false. It causes no transitions.
func (c *Checker) CheckOnce(ctx context.Context, targets []Target) []State {
	states := make([]State, len(targets))
	var probes sync.WaitGroup
	for i, target := range targets {
		c.mu.Lock()
		delay := c.reserveImmediateStart()
		c.mu.Unlock()
		time.Sleep(delay)
		if ctx.Err() != nil {
			break
		}
		probes.Go(func() {
			tracker := stateTracker{target: target, pool: new(poolStatus)}
			result := c.probeWithDiagnostics(ctx, target, tracker.getDiagnosticDelay(time.Now()))
			if result.err == nil || ctx.Err() == nil {
				tracker.recordResult(result)
			}
			states[i] = tracker.state
		})
	}
	probes.Wait()
	return states
}

// Watch starts the health check of target in the given initial state. If initial.Known is false, the first probe starts
// immediately and its result alone sets the state.
//
// If target.Key is already watched, Watch keeps the current state and ignores initial. A change to any field of
// target except OnDown restarts the rise and fall counts.
func (c *Checker) Watch(target Target, initial State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed {
		return
	}
	check := c.checks[target.Key]
	if check == nil {
		check = c.addCheck(target.Key, initial)
	}
	check.target.OnDown = target.OnDown
	if check.target != target {
		check.setTarget(target, c.prober.isLocal(target))
		c.restartCheck(check)
	}
}

// Unwatch stops the health check of the backend that key identifies. Transitions that are already queued stay queued.
func (c *Checker) Unwatch(key spec.BackendKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if check := c.checks[key]; check != nil {
		c.removeCheck(check)
	}
}

// GetState returns the current state of the backend that key identifies, or the zero State if it is not watched. The
// state may already reflect transitions that are still queued.
func (c *Checker) GetState(key spec.BackendKey) State {
	c.mu.Lock()
	defer c.mu.Unlock()
	if check := c.checks[key]; check != nil {
		return check.state
	}
	return State{}
}

// TransitionsReady returns a channel that becomes ready when a transition is queued.
func (c *Checker) TransitionsReady() <-chan struct{} { return c.transitionsReady }

// TakeTransitions empties the queue of transitions and returns them, oldest first. Every transition is returned
// exactly once: the queue never merges or drops entries, and no other method removes them.
func (c *Checker) TakeTransitions() []Transition {
	c.mu.Lock()
	defer c.mu.Unlock()
	transitions := c.transitions
	c.transitions = nil
	return transitions
}

// queueTransition appends transition to the queue, and notifies the consumer. The caller must hold c.mu.
func (c *Checker) queueTransition(transition Transition) {
	c.transitions = append(c.transitions, transition)
	select {
	case c.transitionsReady <- struct{}{}:
	default:
	}
}

// addCheck registers a check that has no target or timer yet. The caller must hold c.mu.
func (c *Checker) addCheck(key spec.BackendKey, initial State) *scheduledCheck {
	pool := c.pools[key.Service]
	if pool == nil {
		pool = new(poolStatus)
		c.pools[key.Service] = pool
	}
	pool.backendCount++
	check := &scheduledCheck{state: initial, lastFailure: initial.Reason, pool: pool}
	c.checks[key] = check
	return check
}

// removeCheck stops and unregisters check. The caller must hold c.mu.
func (c *Checker) removeCheck(check *scheduledCheck) {
	check.stop()
	check.isRemoved = true
	check.state = State{} // The pool's lastSuccessState may still point to this field.
	key := check.target.Key
	delete(c.checks, key)
	check.pool.backendCount--
	if check.pool.backendCount == 0 {
		delete(c.pools, key.Service)
	}
}
