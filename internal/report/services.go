//go:build linux

package report

import (
	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// serviceStates is what the kernel's maps hold for each service.
type serviceStates = map[spec.Address]servicemap.ServiceState

// ListServices returns all services with their counters, in address order.
func (r *Reporter) ListServices() ([]api.Service, error) {
	services := r.State.ListServices()
	states, err := r.Services.ReadTotals(listAddresses(services)...)
	if err != nil {
		return nil, err
	}
	return r.describeServices(services, states), nil
}

// SelectServices returns the service whose name or address equals the string reference, or all services if reference is
// empty.
func (r *Reporter) SelectServices(reference string) ([]spec.Service, error) {
	if reference == "" {
		return r.State.ListServices(), nil
	}
	service, err := r.State.FindService(reference)
	if err != nil {
		return nil, err
	}
	return []spec.Service{service}, nil
}

// ResolveFilter returns the address of the service that filter names, or a zero address if filter names none.
func (r *Reporter) ResolveFilter(filter api.Filter) (spec.Address, error) {
	if filter.Service == "" {
		return spec.Address{}, nil
	}
	service, err := r.State.FindService(filter.Service)
	return service.Address, err
}

// describeServices combines each service's settings with its counters. The fingerprint is a hash of the table that
// assigns slots (hash buckets) to backends. Adopting and holding slots are those that track flows after a change of
// their backend; see [plan.SlotHolding].
func (r *Reporter) describeServices(services []spec.Service, states serviceStates) []api.Service {
	descriptions := make([]api.Service, len(services))
	for i, service := range services {
		state := states[service.Address]
		planned := r.State.GetPlan(service.Address)
		descriptions[i] = api.Service{
			Address:           service.Address,
			Settings:          service.Settings,
			Allow:             api.Summarize(service.Allow),
			Deny:              api.Summarize(service.Deny),
			Backends:          len(service.Backends),
			ActiveBackends:    countActiveBackends(planned),
			AllDown:           planned.AllDown,
			Fingerprint:       plan.FormatFingerprint(state.Fingerprint),
			AdoptingSlots:     state.Adopting,
			HoldingSlots:      state.Holding,
			Traffic:           api.Traffic(state.Traffic),
			FlowsRecorded:     state.FlowsRecorded,
			PacketsUnrecorded: state.PacketsUnrecorded,
		}
	}
	return descriptions
}

func countActiveBackends(service plan.Service) int {
	count := 0
	for _, backend := range service.ConfiguredBackends() {
		if getBackendState(backend) == api.Active {
			count++
		}
	}
	return count
}

func listAddresses(services []spec.Service) []spec.Address {
	addresses := make([]spec.Address, len(services))
	for i, service := range services {
		addresses[i] = service.Address
	}
	return addresses
}
