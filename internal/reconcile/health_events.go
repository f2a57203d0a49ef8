//go:build linux

package reconcile

// A plan is a service's configuration combined with its backends' health and next hops, ready to be installed in the
// kernel. To cut a backend is to move its established connections to other backends, which breaks them.

import (
	"time"

	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/plan"
)

// HandleHealthTransitions installs the services whose backends have changed health state, and logs one event per
// transition. It returns the time of each transition between up and down that is in effect in the data plane.
func (r *Reconciler) HandleHealthTransitions() ([]time.Time, error) {
	transitions := r.health.checker.TakeTransitions()
	affected := serviceSet{}
	for _, transition := range transitions {
		affected[transition.Key.Service] = true
	}
	err := r.refreshServices(affected)

	// The events are logged after the installation, so that a client that sees an event also sees its effect on
	// traffic.
	var transitionTimes []time.Time
	for _, transition := range transitions {
		r.logTransition(transition)
		backend := r.installed[transition.Key.Service].FindBackend(transition.Key.Backend)
		isInEffect := backend.Address.IsValid() && backend.Failing != transition.Current.Up
		if (transition.IsDown() || transition.IsUp()) && isInEffect && !transition.Current.Since.IsZero() {
			transitionTimes = append(transitionTimes, transition.Current.Since)
		}
	}
	return transitionTimes, err
}

// logTransition derives the events backend.down and backend.up from the transition alone. A comparison of plans would
// miss them, because a tick or a transaction may have installed the new state already.
func (r *Reconciler) logTransition(transition health.Transition) {
	key := transition.Key
	reason := transition.Current.Reason
	service, isInstalled := r.installed[key.Service]
	if !isInstalled {
		service.Address = key.Service
	}
	name := service.String()
	if transition.IsDown() {
		r.logger.Warn("backend.down", "service", name, "backend", key.Backend, "reason", reason)
	}
	if transition.IsUp() {
		r.logger.Info("backend.up", "service", name, "backend", key.Backend)
	}
	// The plan does not cut the backend if all backends are down, or if a cluster peer still uses the backend.
	if transition.IsCut() && service.FindBackend(key.Backend).Cut {
		r.logger.Warn("backend.cut", "service", name, "backend", key.Backend, "reason", reason)
	}
}

// logPlanChange logs the events that result from replacing the previous plan of a service with the current plan.
func (r *Reconciler) logPlanChange(previous, current plan.Service) {
	for _, backend := range previous.ConfiguredBackends() {
		if backend.CutDeferred && current.FindBackend(backend.Address).Cut {
			r.logger.Warn("backend.cut", "service", current.String(), "backend", backend.Address,
				"reason", "the backend is down, and no peer keeps its connections")
		}
	}
	switch {
	case current.AllDown && !previous.AllDown:
		r.logger.Error("service.all_down", "service", current.String(),
			"reason", "every backend is down, so all backends receive connections")
	case previous.AllDown && current.IsHealthy():
		r.logger.Info("service.recovered", "service", current.String())
	}
}
