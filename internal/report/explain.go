//go:build linux

package report

// This file implements "lbctl explain". A flow hashes to a slot of its service's table, and the slot's owner is the
// backend for new connections. After its owner changes, a slot is adopting: it records flow entries, and sends older
// flows to the previous owner.

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// tracedFlow is the XDP program's decision for one flow, with the state that is needed to describe that decision.
type tracedFlow struct {
	dataplane.Explanation
	service       plan.Service
	backendStates map[spec.Endpoint]servicemap.BackendState
}

// Explain returns where the XDP program would send the next packet of a flow, and why.
func (r *Reporter) Explain(query api.ExplainQuery) (api.Explanation, error) {
	service, err := r.State.FindService(query.Service)
	if err != nil {
		return api.Explanation{}, err
	}
	client := netip.AddrPortFrom(query.Client.Addr().Unmap().WithZone(""), query.Client.Port())
	port := query.Port
	if !service.Address.Ports.IsRange() {
		port = cmp.Or(port, service.Address.Ports.First)
	}
	if err := r.checkFlowReachesService(service.Address, client.Addr(), port); err != nil {
		return api.Explanation{}, err
	}
	flow, err := r.traceFlow(service.Address, client, port)
	if err != nil {
		return api.Explanation{}, err
	}

	explanation := api.Explanation{
		Service:     service.Address,
		ServiceName: service.Name,
		Mode:        service.Mode,
		Client:      client,
		Port:        port,
		Filter:      describeFilterDecision(flow.service.Filter, client.Addr(), flow.FilterDrop),
		Slot:        flow.Slot,
		SlotState:   flow.getSlotState(),
		Owner:       flow.Owner,
		Previous:    flow.Previous,
		AdoptingFor: secondsToDuration(flow.AdoptionSecondsLeft),
	}
	if flow.Entry != nil {
		explanation.Entry = new(describeFlow(service.Address, *flow.Entry))
	}
	if flow.FilterDrop != "" {
		explanation.Decision = api.Decision{Drop: flow.FilterDrop, Reason: explanation.Filter}
		return explanation, nil
	}
	explanation.ClientRate = flow.service.ClientRate
	explanation.ServiceRate = flow.service.ServiceRate
	explanation.Decision = r.describeDecision(flow, flow.Established, false)
	if service.Address.Protocol == spec.TCP {
		explanation.SYN = new(r.describeDecision(flow, flow.SYN, true))
	}
	// In mode nat, an existing entry takes precedence over the connection ID.
	if service.Affinity == spec.ByQUIC && (service.Mode != spec.NAT || flow.Entry == nil) {
		explanation.Decision = r.applyConnectionID(flow, explanation.Decision, query.ConnectionID)
	}
	return explanation, nil
}

// checkFlowReachesService returns an error unless the service receives the client's packets to the given destination
// port.
func (r *Reporter) checkFlowReachesService(service spec.Address, client netip.Addr, port uint16) error {
	switch {
	case client.BitLen() != service.VIP.BitLen():
		return spec.Errorf(spec.ErrInvalidArgument,
			"client %s cannot reach %s; specify an address of the VIP's family", client, service)
	case port == 0:
		return spec.Errorf(spec.ErrInvalidArgument,
			"%s has a range of ports; specify the destination port with --port", service)
	case !service.Ports.Contains(spec.SinglePort(port)):
		return spec.Errorf(spec.ErrInvalidArgument,
			"%s does not have port %d; specify one of the service's ports", service, port)
	}
	destination := spec.Address{VIP: service.VIP, Ports: spec.SinglePort(port), Protocol: service.Protocol}
	if narrowest := r.State.ListEnclosingServices(destination)[0]; narrowest != service {
		return spec.Errorf(spec.ErrInvalidArgument,
			"port %d goes to the narrower service %s; query that service instead", port, narrowest)
	}
	return nil
}

func (r *Reporter) traceFlow(service spec.Address, client netip.AddrPort, port uint16) (tracedFlow, error) {
	answer, err := r.Explainer.Explain(service, client, port)
	if err != nil {
		return tracedFlow{}, err
	}
	states, err := r.Services.ReadStates(service)
	if err != nil {
		return tracedFlow{}, err
	}
	return tracedFlow{
		Explanation:   answer,
		service:       r.State.GetPlan(service),
		backendStates: states[service].Backends,
	}, nil
}

// describeFilterDecision returns the XDP program's source filter decision as text. filterDrop is the program's drop
// reason, or "" if the program admits client. The lists are searched only to name the prefix, which the program does
// not report.
func describeFilterDecision(filter spec.Filter, client netip.Addr, filterDrop string) string {
	const format = "the longest prefix that contains the client, %s, is in the %s list"
	switch spec.Admission(filterDrop) {
	case spec.Denied:
		if prefix := filter.Deny.Longest(client); prefix.IsValid() {
			return fmt.Sprintf(format, prefix, "deny")
		}
		return "the client is in the deny list"
	case spec.NotAllowed:
		return "the client is not in the allow list"
	}
	if prefix := filter.Allow.Longest(client); prefix.IsValid() {
		return fmt.Sprintf(format, prefix, "allow")
	}
	if filter.Deny.Len() > 0 {
		return "the client is not in the deny list"
	}
	return ""
}

func (r *Reporter) describeDecision(flow tracedFlow, decision dataplane.Decision, isSYN bool) api.Decision {
	description := api.Decision{
		Backend: decision.Backend,
		Drop:    decision.Drop,
		Reason:  flow.describeReason(decision, isSYN),
	}
	if backend := flow.service.FindBackend(decision.Backend); backend.Address.IsValid() {
		description.Details = new(r.describeBackend(flow.service, backend, flow.backendStates[backend.Address]))
	}
	return description
}

// applyConnectionID returns the decision for a QUIC packet with connectionID. hashDecision is the program's
// decision for a packet that is routed by its slot.
func (r *Reporter) applyConnectionID(flow tracedFlow, hashDecision api.Decision, connectionID []byte) api.Decision {
	service := flow.service
	index := slices.IndexFunc(service.Backends, func(backend plan.Backend) bool {
		return service.QUICRoute(backend.Backend).Routes(connectionID)
	})
	decision := hashDecision
	switch {
	case len(connectionID) == 0:
		decision.Reason += "; a connection ID that names a backend takes precedence (specify it with --connection-id)"
	case index < 0:
		decision.Reason = fmt.Sprintf(
			"the connection ID names no backend, with config %d and server IDs of %d bytes; %s",
			service.QUICConfig, service.IDLength(), hashDecision.Reason)
	case service.Backends[index].Down:
		decision.Reason = fmt.Sprintf("the connection ID names %s, which is down; %s",
			service.Backends[index].Address, hashDecision.Reason)
	default:
		backend := service.Backends[index]
		decision = api.Decision{
			Backend: backend.Address,
			Reason:  "the connection ID has this backend's server ID, so the slot and the flow table are not used",
			Details: new(r.describeBackend(service, backend, flow.backendStates[backend.Address])),
		}
	}
	return decision
}
