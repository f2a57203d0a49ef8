//go:build linux

package report

// This file collects the input of "lbctl doctor", whose checks are in package doctor.

import (
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/doctor"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/spec"
)

// diagnosticCheckInterval determines the timeout of doctor's probes. It is long because a single failed probe is
// reported as a fault.
const diagnosticCheckInterval = 3 * spec.DefaultCheckInterval

// ListServicesToProbe returns the services that have no health check on the path of their clients' packets. In each
// returned copy, the health check is replaced by one that takes that path, and the draining backends are removed.
func (r *Reporter) ListServicesToProbe() []spec.Service {
	var services []spec.Service
	for _, service := range r.State.ListServices() {
		if _, isServicePort := service.CheckPort(); isServicePort && service.Health.Type != spec.NoCheck {
			continue
		}
		checkType := spec.PingCheck
		if service.Address.Protocol == spec.TCP && !service.Address.Ports.IsRange() {
			checkType = spec.TCPCheck
		}
		service.Health = spec.NewHealth(checkType, diagnosticCheckInterval)
		service.Backends = slices.DeleteFunc(slices.Clone(service.Backends), spec.Backend.Draining)
		services = append(services, service)
	}
	return services
}

// A Diagnosis is a copy of the daemon's state that doctor has not examined yet.
type Diagnosis struct {
	backends []doctor.Backend
	// nat is nil if no service is in mode nat. flows reads the flow entries of the TCP services that have
	// preserve_client, whose backends see the clients' addresses and must route their replies through this host.
	nat   *doctor.NAT
	flows *conntrack.FlowReader
}

// StartDiagnosis collects the state of all backends. probeResults has the results of probing the services from
// [Reporter.ListServicesToProbe]. [Diagnosis.Finish] then scans the flow table, which is slow.
func (r *Reporter) StartDiagnosis(probeResults reconcile.HealthStates) (*Diagnosis, error) {
	diagnosis := &Diagnosis{}
	for _, service := range r.State.ListServices() {
		diagnosis.backends = append(diagnosis.backends, r.listBackendsToDiagnose(service, probeResults)...)
	}
	if !r.State.UsesNAT() {
		return diagnosis, nil
	}
	flows, err := r.Flows.NewFlowReader(func(service spec.Address) bool {
		return service.Protocol == spec.TCP && r.State.GetPlan(service).PreserveClient
	})
	if err != nil {
		return nil, err
	}
	diagnosis.nat = &doctor.NAT{Problems: r.listSNATProblems(), PortCount: r.State.SNATPortCount()}
	diagnosis.flows = flows
	return diagnosis, nil
}

// listBackendsToDiagnose omits draining backends, which may be down for maintenance.
func (r *Reporter) listBackendsToDiagnose(service spec.Service, probeResults reconcile.HealthStates) []doctor.Backend {
	planned := r.State.GetPlan(service.Address)
	var backends []doctor.Backend
	for _, backend := range planned.ConfiguredBackends() {
		if backend.Draining() {
			continue
		}
		key := spec.BackendKey{Service: service.Address, Backend: backend.Address}
		failure := probeResults[key].Reason
		if backend.Failing {
			failure = r.State.GetHealthState(key).Reason
		}
		backends = append(backends, doctor.Backend{
			Backend:       backend,
			Service:       service,
			InterfaceName: r.Network.GetInterfaceName(backend.NextHop.Interface),
			Routed:        r.Network.GetPath(backend.Address.Addr).IsViaGateway,
			PathProblem:   r.describePathProblem(planned, backend.Address.Addr),
			Checked:       probeResults[key].Known || r.State.IsChecked(planned, backend),
			Failure:       failure,
		})
	}
	return backends
}

// Finish returns the findings about the backends and about mode nat. Any goroutine may call it.
func (d *Diagnosis) Finish() ([]api.Finding, error) {
	findings := doctor.CheckBackends(d.backends)
	if d.nat == nil {
		return findings, nil
	}
	// The counts are per backend address: one established connection of any service proves that the return route works.
	halfOpenCounts := map[netip.Addr]int{}
	establishedCounts := map[netip.Addr]int{}
	sweep := d.flows.NewSweep(func(_ spec.Address, flow conntrack.Flow) {
		if flow.Phase == flowtable.HalfOpen {
			halfOpenCounts[flow.Backend.Addr]++
		} else {
			establishedCounts[flow.Backend.Addr]++
		}
	})
	if err := sweep.Finish(); err != nil {
		return nil, err
	}
	for _, backend := range d.backends {
		if backend.Service.PreserveClient {
			d.nat.PreserveClientBackends = append(d.nat.PreserveClientBackends, doctor.PreserveClientBackend{
				Backend:          backend,
				HalfOpenCount:    halfOpenCounts[backend.Address.Addr],
				EstablishedCount: establishedCounts[backend.Address.Addr],
			})
		}
	}
	return append(findings, d.nat.Check()...), nil
}
