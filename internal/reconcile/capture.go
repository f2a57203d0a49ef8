//go:build linux

package reconcile

import "github.com/lbctl/lbctl/internal/dataplane/capture"

// StartCapture replaces the attached XDP program with a variant that forwards identically and also samples the packets
// that filter selects. Any goroutine may read the session, which must be ended with [Reconciler.StopCapture].
func (r *Reconciler) StartCapture(filter capture.Filter) (*capture.Session, error) {
	return r.startCapture(filter)
}

// StopCapture ends session, and attaches the regular XDP program again.
func (r *Reconciler) StopCapture(session *capture.Session) error { return session.Stop() }
