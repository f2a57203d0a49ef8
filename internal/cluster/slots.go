//go:build linux

package cluster

// A flow hashes to a slot of its service's table, and the slot's owner is the backend for new connections. After its
// owner changes, a slot is adopting: it records flow entries, and sends older flows to the previous owner. A slot's
// default backend receives its flows that have no entry: the previous owner while it is adopting, and otherwise the
// owner. An advertisement is a node's description of one service's backends and slots. It is authoritative if that
// node's default backends are up to date, and other nodes then inherit (copy) them. Constraints are the slots that must
// keep tracking flows because a peer's slot is adopting or has another owner.

import (
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// buildSlotUpdate derives from the peers' advertisements how the slots of service must change. local is the result of
// newAdvertisement for service.
func (m *Member) buildSlotUpdate(service *localService, local *advertisement) *SlotUpdate {
	update := &SlotUpdate{Service: local.Service, RestartAdoptions: service.mustRestartAdoptions}
	service.mustRestartAdoptions = false
	var remotes []*advertisement
	if !service.plan.Untracked() {
		remotes = m.listComparableAdvertisements(local)
	}

	if source := m.selectInheritanceSource(service, local, remotes); source != nil {
		service.inheritedFrom = source
		logSyncError(m.addInheritance(update, local, source))
	}
	// Until every peer has reported or timed out, the constraints would be incomplete, and could let a slot stop
	// tracking flows that a peer depends on.
	if m.CanSettleSlots() {
		logSyncError(m.addConstraints(update, service, local, remotes))
	}
	return update
}

// listComparableAdvertisements returns the peers' advertisements of local.Service in which each flow hashes to the same
// slot as in local. Those of disconnected peers come last.
func (m *Member) listComparableAdvertisements(local *advertisement) []*advertisement {
	var ofConnectedPeers, ofDisconnectedPeers []*advertisement
	for _, address := range m.listPeerAddresses() {
		peer := m.peers[address]
		switch remote := peer.advertisements[local.Service]; {
		case remote == nil || !remote.hasSameSlotMapping(local):
		case peer.isConnected():
			ofConnectedPeers = append(ofConnectedPeers, remote)
		default:
			ofDisconnectedPeers = append(ofDisconnectedPeers, remote)
		}
	}
	return append(ofConnectedPeers, ofDisconnectedPeers...)
}

// selectInheritanceSource returns the advertisement from which to copy each slot's default backend, or nil.
// A node inherits from an authoritative peer if it is not authoritative itself, or if only the peer has a serving
// backend.
func (m *Member) selectInheritanceSource(
	service *localService, local *advertisement, remotes []*advertisement,
) *advertisement {
	index := slices.IndexFunc(remotes, func(remote *advertisement) bool { return remote.IsAuthoritative })
	if index < 0 || remotes[index] == service.inheritedFrom {
		return nil
	}
	source := remotes[index]
	onlyPeerServes := source.hasServingBackend() && !local.hasServingBackend()
	if !onlyPeerServes && m.isAuthoritative(service) {
		return nil
	}
	return source
}

// addInheritance sets the fields of update that copy each slot's default backend from the advertisement source.
func (m *Member) addInheritance(update *SlotUpdate, local, source *advertisement) error {
	if source.hasSameTable(local) && source.Adoptions == nil && !m.serviceReader.HasUnsettledSlots(local.Service) {
		// Every slot already has the same default backend as on the peer, so there is no need to build the peer's
		// table.
		update.MarkUsed = true
		return nil
	}
	sourcePlan, err := source.buildPlan().WithTable()
	if err != nil {
		return fmt.Errorf("build a peer's table of %s: %w", source.Service, err)
	}
	backends := make([]spec.Endpoint, source.SlotCount)
	for slot := range backends {
		backends[slot] = sourcePlan.SlotOwner(slot)
	}
	for _, group := range source.Adoptions {
		for _, slot := range group.Slots {
			backends[slot] = group.PreviousOwner
		}
	}
	update.DefaultBackends = backends
	return nil
}

// addConstraints stores in update the slots that must keep tracking flows, given the peers' advertisements in remotes.
func (m *Member) addConstraints(
	update *SlotUpdate, service *localService, local *advertisement, remotes []*advertisement,
) error {
	anyPeerDiffers := slices.ContainsFunc(remotes, func(remote *advertisement) bool {
		return remote.Adoptions != nil || !remote.hasSameTable(local)
	})
	// An update that inherits marks the service as having carried traffic, but the data plane reports that only after
	// the update is executed.
	inheritsTraffic := update.MarkUsed || update.DefaultBackends != nil
	if !anyPeerDiffers || (!inheritsTraffic && !m.hasCarriedTraffic(service)) {
		service.ownerMismatches = nil
		update.SetConstraints = true
		return nil
	}

	constraints := plan.NewPeerConstraints(local.SlotCount)
	mismatchesByTable := map[uint64]plan.SlotSet{}
	for _, remote := range remotes {
		constraints.AddAdoptions(remote.Adoptions)
		if remote.hasSameTable(local) {
			continue
		}
		remotePlan := remote.buildPlan()
		configHash := remotePlan.ConfigHash()
		if mismatchesByTable[configHash] != nil {
			continue
		}
		mismatches, err := m.findOwnerMismatches(service, remotePlan, configHash)
		if err != nil {
			return fmt.Errorf("compare a peer's table of %s: %w", remote.Service, err)
		}
		mismatchesByTable[configHash] = mismatches
		constraints.OwnerMismatch.AddAll(mismatches)
	}
	// Replacing the cache evicts the tables that no peer advertises.
	service.ownerMismatches = mismatchesByTable
	update.SetConstraints = true
	update.Constraints = constraints
	return nil
}

// findOwnerMismatches returns the slots that have a different owner in remotePlan, whose config hash is configHash.
func (m *Member) findOwnerMismatches(
	service *localService, remotePlan plan.Service, configHash uint64,
) (plan.SlotSet, error) {
	if cached := service.ownerMismatches[configHash]; cached != nil {
		return cached, nil
	}
	withTable, err := remotePlan.WithTable()
	if err != nil {
		return nil, err
	}
	return m.serviceReader.FindOwnerMismatches(withTable)
}
