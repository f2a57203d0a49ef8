//go:build linux

package conntrack

import (
	"maps"
	"math"
	"time"

	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A draining backend owns no slots, which are the hash buckets that assign new flows to backends. Connections can still
// depend on it through a flow entry, or through an adoption: the period after a slot changes its owner in which flows
// without an entry go to the previous owner.

// These are the idle times, in seconds, after which a NAT connection that is not open stops delaying a drain. NAT mode
// sees both directions, so it need not wait for the idle timeout.
const (
	natUDPDrainTimeout      = 10
	natHalfOpenDrainTimeout = 30
	// natClosedDrainTimeout allows the last segments to be retransmitted.
	natClosedDrainTimeout = 3
)

// A DrainStatus describes the connections that would break if a backend that owns no slots were removed.
type DrainStatus struct {
	// Flows is the number of live entries that refer to the backend and are not closed.
	Flows int
	// Remaining is the time until no connection can depend on the backend, if it receives no more packets.
	Remaining time.Duration
}

// A drainCounter accumulates the DrainStatus of one backend. Its times are on the program's clock.
type drainCounter struct {
	key         spec.BackendKey
	generation  uint16
	idleTimeout uint16
	flowCount   int
	// lastExpiry is the latest expiry time of the entries and adoptions that refer to the backend.
	lastExpiry flowtable.Time
	// deadline is the time at which even active UDP flows move to another backend. For TCP it is the maximum time.
	deadline flowtable.Time
}

// ScanDrainStatus examines the slots of the given backends' services, and returns a function that scans the flow and
// NAT tables and returns each backend's status. That function is slow, and may be called on any goroutine.
func (t *Tracker) ScanDrainStatus(
	backends map[spec.Address][]spec.BackendKey,
) (func() (map[spec.BackendKey]DrainStatus, error), error) {
	clock, err := t.loader.ReadClock()
	if err != nil {
		return nil, err
	}
	now := flowtable.Time(clock)
	services, err := t.services.FindInPageOrder(maps.Keys(backends))
	if err != nil {
		return nil, err
	}
	// The slots are examined before the entries, because a slot that stops adopting has created all its entries.
	counters := map[flowtable.ServiceID]drainCounters{}
	for _, service := range services {
		counters[service.ID()], err = scanAdoptions(service, backends[service.Address()], now)
		if err != nil {
			return nil, err
		}
	}
	scan := t.loader.NewSweep(func(entry flowtable.Entry) bool {
		if counter := counters[entry.Service].get(plan.BackendID(entry.Backend)); counter != nil {
			counter.addEntry(entry, now)
		}
		return true
	})
	return func() (map[spec.BackendKey]DrainStatus, error) {
		statuses := map[spec.BackendKey]DrainStatus{}
		if len(counters) == 0 {
			return statuses, nil
		}
		if err := scan.Finish(); err != nil {
			return nil, err
		}
		for _, serviceCounters := range counters {
			for _, counter := range serviceCounters {
				if counter != nil {
					statuses[counter.key] = counter.getStatus(now)
				}
			}
		}
		return statuses, nil
	}, nil
}

// drainCounters holds one service's counters by backend ID. The element is nil for a backend that was not requested.
type drainCounters []*drainCounter

func (c drainCounters) get(id plan.BackendID) *drainCounter {
	if int(id) >= len(c) {
		return nil
	}
	return c[id]
}

// scanAdoptions returns a counter for each backend in keys. Each counter includes the remaining time of the adoptions
// whose previous owner is that backend.
func scanAdoptions(service *servicemap.Service, keys []spec.BackendKey, now flowtable.Time) (drainCounters, error) {
	backends, err := service.ListBackends()
	if err != nil {
		return nil, err
	}
	ids := backends.IndexByEndpoint()
	counters := make(drainCounters, len(backends))
	for _, key := range keys {
		if id, isInstalled := ids[key.Backend]; isInstalled {
			counters[id] = newDrainCounter(key, backends[id], service.IdleTimeout())
		}
	}
	timeout := service.AdoptionTimeout()
	err = service.VisitUnsettledSlots(func(_ int, slot plan.Slot) {
		counter := counters.get(slot.PreviousOwner)
		if counter == nil {
			return
		}
		// An expired adoption counts as having one second left, because it lasts until maintenance ends it.
		_, remaining := slot.ApplyTimeout(uint32(now), timeout)
		counter.lastExpiry = max(counter.lastExpiry, now+flowtable.Time(max(remaining, 1)))
	})
	return counters, err
}

func newDrainCounter(key spec.BackendKey, backend servicemap.Backend, idleTimeout uint16) *drainCounter {
	deadline := flowtable.Time(math.MaxUint32)
	if key.Service.Protocol == spec.UDP {
		deadline = flowtable.Time(backend.DrainingSince + uint32(idleTimeout) + 1)
	}
	return &drainCounter{key: key, generation: backend.Generation, idleTimeout: idleTimeout, deadline: deadline}
}

func (c *drainCounter) addEntry(entry flowtable.Entry, now flowtable.Time) {
	expiry := entry.ExpiryTime(c.idleTimeout)
	if entry.IsNAT() && entry.Phase != flowtable.Open {
		expiry = min(expiry, entry.LastSeen+getNATDrainTimeout(c.key.Service.Protocol, entry.Phase))
	}
	if entry.Generation != c.generation || now >= expiry {
		return
	}
	c.lastExpiry = max(c.lastExpiry, expiry)
	if entry.Phase != flowtable.Closed {
		c.flowCount++
	}
}

func getNATDrainTimeout(protocol spec.Protocol, phase flowtable.Phase) flowtable.Time {
	switch {
	case protocol == spec.UDP:
		return natUDPDrainTimeout
	case phase == flowtable.Closed:
		return natClosedDrainTimeout
	}
	return natHalfOpenDrainTimeout
}

func (c *drainCounter) getStatus(now flowtable.Time) DrainStatus {
	end := min(c.lastExpiry, c.deadline)
	if end <= now {
		return DrainStatus{}
	}
	return DrainStatus{Flows: c.flowCount, Remaining: time.Duration(end-now) * time.Second}
}
