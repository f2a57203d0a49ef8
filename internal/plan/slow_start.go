package plan

import (
	"slices"
	"time"
)

// Slow start gradually raises the share of a backend that has begun to serve, that is, to receive new
// connections. The share is measured in slots: the entries of the hash table, each owned by one backend.

// slowStartStepPercent limits a slow start of any duration to 20 changes of the table.
const slowStartStepPercent = 5

// ApplySlowStart begins slow start for each backend that is serving in s but not in previous, the service's
// preceding plan. It updates the percentage of each backend that was already in slow start.
func (s *Service) ApplySlowStart(previous Service, now time.Time) {
	hasFullShare := func(backend Backend) bool {
		before := previous.FindBackend(backend.Address)
		return backend.Serving && before.Serving && before.SlowStartPercent == 0
	}
	// Slow start needs a serving backend that is not in slow start, to own the slots that are withheld.
	if s.SlowStart == 0 || s.AllDown || !slices.ContainsFunc(s.Backends, hasFullShare) {
		return
	}
	for i := range s.Backends {
		backend := &s.Backends[i]
		if !backend.Serving || hasFullShare(*backend) {
			continue
		}
		startTime := now
		if before := previous.FindBackend(backend.Address); before.Serving {
			startTime = before.SlowStartTime
		}
		percent := 100 * now.Sub(startTime) / time.Duration(s.SlowStart)
		if percent < 100 {
			backend.SlowStartPercent = uint8(max(percent-percent%slowStartStepPercent, 1))
			backend.SlowStartTime = startTime
		}
	}
}

// IsInSlowStart reports whether any backend of s is in slow start.
func (s Service) IsInSlowStart() bool {
	return slices.ContainsFunc(s.Backends, func(backend Backend) bool { return backend.SlowStartPercent != 0 })
}

// limitSlowStartShares limits each backend in slow start to SlowStartPercent of its slots. Each withheld slot gets
// the owner that it has in a table without those backends.
func (s *Service) limitSlowStartShares() error {
	backends := s.ConfiguredBackends()
	hasFullShare := func(backend Backend) bool { return backend.Serving && backend.SlowStartPercent == 0 }
	fallbackOwners, err := assignSlots(s.Settings, backends, hasFullShare)
	if err != nil {
		return err
	}
	for index, owner := range s.Owners {
		backend := &backends[owner-1]
		if backend.SlowStartPercent == 0 || fallbackOwners[index] == 0 {
			continue
		}
		// Each slot has a fixed pseudorandom threshold, so it moves only once during a slow start.
		thresholdPercent := uint8(BackendHash(0).FingerprintTerm(index) % 100)
		if thresholdPercent >= backend.SlowStartPercent {
			s.Owners[index] = fallbackOwners[index]
			// The offset makes the table's fingerprint (its digest) independent of slow start.
			finalTerm := HashBackend(backend.Address).FingerprintTerm(index)
			currentTerm := HashBackend(s.SlotOwner(index)).FingerprintTerm(index)
			s.SlowStartOffset += finalTerm - currentTerm
		}
	}
	return nil
}
