//go:build linux

package reconcile

// A peer-only backend is not in this node's configuration, but is installed because a cluster peer has connections to
// it.

import (
	"time"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// activityTracker measures how long each draining or peer-only backend has been idle. It samples packet counters,
// so that the XDP program does not have to read the clock for every packet.
type activityTracker struct {
	serviceReader ServiceReader
	cluster       DrainCoordinator
	services      map[spec.Address]map[spec.Endpoint]backendActivity
}

type backendActivity struct {
	packetCount uint64
	// idleSince is the time of the last sample that showed activity. It is zero before the first sample.
	idleSince time.Time
}

// updateService tracks exactly the draining and peer-only backends of service, and keeps their earlier samples.
func (t *activityTracker) updateService(service plan.Service) {
	previous := t.services[service.Address]
	current := map[spec.Endpoint]backendActivity{}
	for _, backend := range service.Backends {
		if backend.Draining() || backend.PeerOnly {
			current[backend.Address] = previous[backend.Address]
		}
	}
	if len(current) == 0 {
		t.removeService(service.Address)
		return
	}
	t.services[service.Address] = current
}

func (t *activityTracker) removeService(service spec.Address) { delete(t.services, service) }

// sampleAll samples every service, even after an error. It returns the last error.
func (t *activityTracker) sampleAll(now time.Time) error {
	var lastErr error
	for service := range t.services {
		if err := t.sampleService(service, now); err != nil {
			lastErr = err
		}
	}
	return lastErr
}

func (t *activityTracker) sampleService(service spec.Address, now time.Time) error {
	backends := t.services[service]
	for backend, previous := range backends {
		key := spec.BackendKey{Service: service, Backend: backend}
		packetCount, err := t.serviceReader.ReadPacketCount(key)
		if err != nil {
			return newDataPlaneError("read the counters of", service, err)
		}
		hasNewPackets := packetCount != previous.packetCount
		if hasNewPackets {
			t.cluster.ReportBackendActivity(key)
		}
		// While a peer is not synchronized or has not drained the backend, the backend may be receiving packets through
		// that peer that are not reported to this node.
		if hasNewPackets || previous.idleSince.IsZero() || t.cluster.GetDrainBlocker(key) != "" {
			backends[backend] = backendActivity{packetCount: packetCount, idleSince: now}
		}
	}
	return nil
}

// recordPeerActivity restarts the idle time of backend, to which a cluster peer has forwarded packets.
func (t *activityTracker) recordPeerActivity(backend spec.BackendKey, now time.Time) {
	if activity, isTracked := t.services[backend.Service][backend.Backend]; isTracked {
		activity.idleSince = now
		t.services[backend.Service][backend.Backend] = activity
	}
}

// SampleActivity brings [Reconciler.GetIdleTime] up to date for the draining backends of service.
func (r *Reconciler) SampleActivity(service spec.Address) error {
	return r.activity.sampleService(service, time.Now())
}
