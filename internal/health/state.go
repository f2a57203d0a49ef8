// Package health probes backends on a schedule, and decides which of them are up.
//
// A probe is one attempt, such as a TCP handshake or an HTTP request. A health check is the periodic probing of
// one backend of one service, and its result is that backend's [State].
package health

import (
	"time"

	"github.com/lbctl/lbctl/internal/spec"
)

// A State is the health state of a backend.
type State struct {
	// Known is false until a probe has finished.
	Known bool
	Up    bool
	// Cut means that the backend is down and that its established connections should move to other backends.
	Cut bool
	// Reason gives the cause and a remedy while the backend is down.
	Reason string
	// Since is the time at which Up last changed.
	Since time.Time
}

// A Transition is one change of Known, Up or Cut in a backend's state.
type Transition struct {
	Key               spec.BackendKey
	Previous, Current State
}

// IsDown reports whether the backend went from up to down.
func (t Transition) IsDown() bool { return t.Previous.Up && !t.Current.Up }

// IsUp reports whether the backend went from down or unknown to up.
func (t Transition) IsUp() bool { return !t.Previous.Up && t.Current.Up }

// IsCut reports whether the transition set Cut. It can be true together with [Transition.IsDown].
func (t Transition) IsCut() bool { return !t.Previous.Cut && t.Current.Cut }
