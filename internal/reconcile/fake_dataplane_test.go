//go:build linux

package reconcile

// A plan is a service's configuration combined with its backends' health and next hops, ready to be installed in the
// kernel. Its table assigns each slot (hash bucket) to a backend, the slot's owner. dependencies.go declares the
// interfaces.

import (
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// fakeDataPlane implements Program, Links, ServiceMap and FlowTable in memory.
type fakeDataPlane struct {
	faults *faultInjector
	// services has the installed plans. A service whose installation failed has the new backends and no table.
	services map[spec.Address]plan.Service
	// removedServices lists the installed services for which Remove was called. In the real data plane, each such call
	// breaks the service's connections.
	removedServices []spec.Address
	packetCounts    map[spec.BackendKey]uint64
	// hasTraffic is the result of IsUsed for every installed service.
	hasTraffic     bool
	snatPorts      []uint16
	isSynchronized bool
}

func (p *fakeDataPlane) recordCall(method string, service spec.Address) error {
	return p.faults.recordCall(method + " " + service.String())
}

func (p *fakeDataPlane) Addresses() []spec.Address { return listSortedAddresses(p.services) }

func (p *fakeDataPlane) ReadBackends(address spec.Address) (map[spec.Endpoint]servicemap.BackendState, error) {
	service, isInstalled := p.services[address]
	if !isInstalled {
		return nil, nil
	}
	states := map[spec.Endpoint]servicemap.BackendState{}
	for _, backend := range service.Backends {
		states[backend.Address] = servicemap.BackendState{
			BackendHealth: backend.BackendHealth,
			NextHop:       backend.NextHop,
			MTU:           backend.MTU,
			Serving:       backend.Serving,
		}
	}
	return states, nil
}

func (p *fakeDataPlane) ReadPacketCount(backend spec.BackendKey) (uint64, error) {
	return p.packetCounts[backend], nil
}

func (p *fakeDataPlane) IsUsed(address spec.Address) (bool, error) {
	_, isInstalled := p.services[address]
	return isInstalled && p.hasTraffic, p.recordCall("IsUsed", address)
}

func (p *fakeDataPlane) HasTable(planned plan.Service) bool {
	installed := p.services[planned.Address]
	return installed.Owners != nil && installed.ConfigHash() == planned.ConfigHash()
}

func (p *fakeDataPlane) CountMovedSlots(planned plan.Service) (int, error) {
	installed := p.services[planned.Address]
	movedCount := 0
	for slot := range min(len(installed.Owners), len(planned.Owners)) {
		if installed.SlotOwner(slot) != planned.SlotOwner(slot) {
			movedCount++
		}
	}
	return movedCount, p.recordCall("CountMovedSlots", planned.Address)
}

func (p *fakeDataPlane) Reserve([]plan.Service) error { return p.faults.recordCall("Reserve") }

// Install leaves a partial result when it fails, as the real data plane can.
func (p *fakeDataPlane) Install(planned plan.Service) error {
	err := p.recordCall("Install", planned.Address)
	if err != nil {
		planned.Table = plan.Table{}
	}
	p.services[planned.Address] = planned
	return err
}

func (p *fakeDataPlane) UpdateBackends(planned plan.Service) error {
	if err := p.recordCall("UpdateBackends", planned.Address); err != nil {
		return err
	}
	planned.Table = p.services[planned.Address].Table
	p.services[planned.Address] = planned
	return nil
}

func (p *fakeDataPlane) Remove(address spec.Address) {
	if _, isInstalled := p.services[address]; isInstalled {
		p.removedServices = append(p.removedServices, address)
		delete(p.services, address)
	}
}

func (p *fakeDataPlane) RestartAdoptions(address spec.Address) error {
	return p.recordCall("RestartAdoptions", address)
}

func (p *fakeDataPlane) InheritDefaultBackends(address spec.Address, _ []spec.Endpoint) error {
	return p.recordCall("InheritDefaultBackends", address)
}

func (p *fakeDataPlane) SetPeerConstraints(address spec.Address, _ *plan.PeerConstraints) error {
	return p.recordCall("SetPeerConstraints", address)
}

// ImportFlows rejects every flow.
func (p *fakeDataPlane) ImportFlows(address spec.Address, flows []conntrack.Flow, _ bool) (int, error) {
	return len(flows), p.recordCall("ImportFlows", address)
}

func (p *fakeDataPlane) MarkUsed(spec.Address)                     {}
func (p *fakeDataPlane) MarkSynchronized()                         { p.isSynchronized = true }
func (p *fakeDataPlane) SetSNATAddresses([]netip.Addr) error       { return nil }
func (p *fakeDataPlane) SetSNATPorts(ports []uint16)               { p.snatPorts = ports }
func (p *fakeDataPlane) Attach() error                             { return p.faults.recordCall("Attach") }
func (p *fakeDataPlane) Maintain(time.Time) (time.Duration, error) { return time.Second, nil }
func (p *fakeDataPlane) Reattach([]xdp.Interface) error            { return nil }
func (p *fakeDataPlane) SetMTUs(map[int]int)                       {}
func (p *fakeDataPlane) SetMACs([][6]byte) int                     { return 0 }
