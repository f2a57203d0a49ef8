package e2e

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/testutil"
)

// The chaos test (chaos_linux_test.go) applies random changes and faults to a balancer while clients hold connections
// through it. The spec is the configuration of services and backends that the daemon stores on disk.

// A chaosEvent is one kind of change or fault.
type chaosEvent struct {
	name string
	// frequency is the number of times that the event is scheduled in every 100 events.
	frequency      int
	restartsDaemon bool
	// run returns a description of what it did, or "" if the randomly selected action is not possible in the current
	// state.
	run func(*chaosTest) string
}

var chaosEvents = []chaosEvent{
	{"command", 54, false, func(c *chaosTest) string { return c.changeSpec(c.makeRandomEdit, c.runCommand) }},
	{"apply", 14, false, func(c *chaosTest) string { return c.changeSpec(c.makeRandomEdits, c.runCommand) }},
	{"backend server killed", 5, false, func(c *chaosTest) string {
		return c.killBackend((*backendProcess).killServer)
	}},
	{"backend host killed", 4, false, func(c *chaosTest) string { return c.killBackend(c.killBackendHost) }},
	{"backend restarted", 14, false, (*chaosTest).restartDeadBackend},
	{"daemon killed", 1, true, func(c *chaosTest) string { return c.restartDaemon(c.daemon.Kill) }},
	{"daemon killed during a command", 3, true, func(c *chaosTest) string {
		return c.changeSpec(c.makeRandomEdit, c.runCommandAndKillDaemon)
	}},
	{"daemon killed during an apply", 2, true, func(c *chaosTest) string {
		return c.changeSpec(c.makeRandomEdits, c.runCommandAndKillDaemon)
	}},
	{"binary replaced", 2, true, (*chaosTest).replaceBinary},
	{"flow table resized", 1, true, (*chaosTest).resizeFlowTable},
}

// listKillableBackends returns the half of the backends that events may kill or remove. The connections of the other
// half must last for the whole test.
func (c *chaosTest) listKillableBackends() []*backendProcess { return c.backends[len(c.backends)/2:] }

// getEligibleBackends returns the set of backends that may receive new connections according to model. The backend in
// excluded, which may be nil, is treated as killed.
func (c *chaosTest) getEligibleBackends(model specModel, excluded *backendProcess) map[backendKey]bool {
	eligible := map[backendKey]bool{}
	for _, backend := range c.backends {
		for serviceIndex := range chaosServices {
			key := backendKey{serviceIndex, backend.Name}
			settings := model.backends[key]
			if settings.weight > 0 && !settings.isDrained && backend.isAlive() && backend != excluded {
				eligible[key] = true
			}
		}
	}
	return eligible
}

// coversEveryService reports whether backends has at least one backend of each service.
func coversEveryService(backends map[backendKey]bool) bool {
	services := map[int]bool{}
	for key := range backends {
		services[key.serviceIndex] = true
	}
	return len(services) == len(chaosServices)
}

// prepareForEvent reports whether every service has a backend that is eligible both before and after an event. The
// event changes the spec to nextModel, and kills killedBackend unless that is nil. Before it returns true,
// prepareForEvent waits until the balancer considers one such backend of each service healthy.
func (c *chaosTest) prepareForEvent(nextModel specModel, killedBackend *backendProcess) bool {
	eligibleBefore := c.getEligibleBackends(c.model, nil)
	stillEligible := c.getEligibleBackends(nextModel, killedBackend)
	maps.DeleteFunc(stillEligible, func(key backendKey, _ bool) bool { return !eligibleBefore[key] })
	if !coversEveryService(stillEligible) {
		return false
	}
	testutil.WaitUntil(c.t, "each service to have a healthy backend that the event does not affect", func() bool {
		statuses := c.getBackendStatuses()
		healthy := maps.Clone(stillEligible)
		maps.DeleteFunc(healthy, func(key backendKey, _ bool) bool { return !statuses[key].Healthy })
		return coversEveryService(healthy)
	})
	return true
}

// injectFault calls fault, which kills or removes the backends for which isAffected is true. It ends those backends'
// lifetimes, so that the clients tolerate failures of their connections.
func (c *chaosTest) injectFault(isAffected func(backendKey) bool, fault func()) {
	var endingLifetimes []*backendLifetime
	remaining := map[backendKey]*backendLifetime{}
	for key, lifetime := range *c.clients.lifetimes.Load() {
		if isAffected(key) {
			lifetime.isEnding.Store(true)
			endingLifetimes = append(endingLifetimes, lifetime)
		} else {
			remaining[key] = lifetime
		}
	}
	if len(endingLifetimes) > 0 {
		c.clients.faultSequence.Add(1)
		defer c.clients.faultSequence.Add(1)
	}
	fault()
	c.clients.lifetimes.Store(&remaining)
	for _, lifetime := range endingLifetimes {
		lifetime.cancel()
	}
}

// startLifetimes starts a lifetime for each backend of model that has none.
func (c *chaosTest) startLifetimes(model specModel) {
	lifetimes := maps.Clone(*c.clients.lifetimes.Load())
	for key := range model.backends {
		if lifetimes[key] == nil {
			lifetimes[key] = newBackendLifetime()
		}
	}
	c.clients.lifetimes.Store(&lifetimes)
}

// changeSpec calls edit on a copy of the model, and passes the resulting command and model to run.
func (c *chaosTest) changeSpec(edit func(specModel) []any, run func(args []any, nextModel specModel)) string {
	nextModel := c.model.clone()
	args := edit(nextModel)
	if nextModel.isEqual(c.model) || !c.prepareForEvent(nextModel, nil) {
		return ""
	}
	c.startLifetimes(nextModel)
	isRemoved := func(key backendKey) bool {
		_, isMember := nextModel.backends[key]
		return !isMember
	}
	c.injectFault(isRemoved, func() { run(args, nextModel) })
	c.model = nextModel
	return fmt.Sprint(args)
}

func (c *chaosTest) runCommand(args []any, _ specModel) {
	start := time.Now()
	c.mustRun(args...)
	c.lastCommandDuration = time.Since(start)
}

// runCommandAndKillDaemon kills the daemon at a random time during a command. The command's change to the spec must
// then be stored either completely or not at all, and completely if the command succeeded. A command that failed is
// repeated.
func (c *chaosTest) runCommandAndKillDaemon(args []any, nextModel specModel) {
	command := startCommand(c.t, c.newCommand(args...))
	time.Sleep(time.Duration((0.3 + 0.8*c.random.Float64()) * float64(c.lastCommandDuration)))
	c.daemon.Kill()
	isAcknowledged := command.waitForExit() == exitSuccess
	c.mustStartDaemon()

	stored := c.getStoredModel()
	isStored := stored.isEqual(nextModel)
	if !isStored && (isAcknowledged || !stored.isEqual(c.model)) {
		c.t.Fatalf("lbctl %v (acknowledged: %t) left the spec\n%sThe previous spec was\n%s",
			args, isAcknowledged, c.formatYAML(stored), c.formatYAML(c.model))
	}
	if isAcknowledged {
		return
	}
	c.stats.interruptedCount++
	if isStored {
		c.stats.interruptedButStoredCount++
	}
	c.mustRun(args...)
}

// killBackend calls kill on a random backend, and waits until the balancer considers that backend down.
func (c *chaosTest) killBackend(kill func(*backendProcess)) string {
	backend := pickRandom(c.random, c.listKillableBackends()...)
	if !backend.isAlive() || !c.prepareForEvent(c.model, backend) {
		return ""
	}
	isKilled := func(key backendKey) bool { return key.backendName == backend.Name }
	c.injectFault(isKilled, func() {
		kill(backend)
		testutil.WaitUntil(c.t, backend.Name+" to be down", func() bool {
			for key, status := range c.getBackendStatuses() {
				if isKilled(key) && status.Healthy {
					return false
				}
			}
			return true
		})
	})
	return backend.Name
}

func (c *chaosTest) restartDeadBackend() string {
	dead := slices.DeleteFunc(slices.Clone(c.backends), (*backendProcess).isAlive)
	if len(dead) == 0 {
		return ""
	}
	backend := pickRandom(c.random, dead...)
	c.startLifetimes(c.model)
	c.mustStartBackendServer(backend)
	return backend.Name
}

// restartDaemon calls stop, which must end the running daemon, and then starts a new daemon.
func (c *chaosTest) restartDaemon(stop func()) string {
	stop()
	c.mustStartDaemon()
	return fmt.Sprint(c.daemonFlags)
}

// replaceBinary restarts the daemon from another copy of the binary, as a package upgrade does.
func (c *chaosTest) replaceBinary() string {
	previous := c.daemonBinary
	c.useBinary(c.otherBinary)
	c.otherBinary = previous
	return c.restartDaemon(c.mustStopDaemon)
}

func (c *chaosTest) resizeFlowTable() string {
	c.setMaxFlows(150_000 + 30_000*c.random.IntN(10))
	return c.restartDaemon(pickRandom(c.random, c.mustStopDaemon, c.daemon.Kill))
}
