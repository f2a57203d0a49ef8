//go:build linux

package report

// A note is a warning in the output of "lbctl status". A plan.Service is an installed service with its backends' health
// and next hops.

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cluster"
	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/spec"
)

// maxSimilarNotes limits the notes of one kind, so that a problem of many services or backends does not hide the other
// notes.
const maxSimilarNotes = 5

// truncateNotes replaces the notes beyond maxSimilarNotes with one note that counts them. pluralNoun names the subject
// of the notes, such as "backends".
func truncateNotes(notes []string, pluralNoun string) []string {
	omittedCount := len(notes) - maxSimilarNotes
	if omittedCount <= 1 {
		return notes
	}
	return append(notes[:maxSimilarNotes], fmt.Sprintf("the same applies to %d more %s", omittedCount, pluralNoun))
}

// listServiceNotes returns the problems of services, the most severe kind first. services is in address order.
func (r *Reporter) listServiceNotes(services []api.Service) []string {
	var vips []netip.Addr
	var allDown, degraded, withoutBackend, unchecked, tableFull []string
	for _, service := range services {
		planned := r.State.GetPlan(service.Address)
		vips = append(vips, service.Address.VIP)
		if planned.AllDown {
			allDown = append(allDown, describeAllDown(planned))
		}
		if note := r.describeDegradedService(planned); note != "" {
			degraded = append(degraded, note)
		} else if !planned.IsHealthy() {
			withoutBackend = append(withoutBackend, describeNoActiveBackend(planned))
		}
		unchecked = append(unchecked, r.listHealthCheckNotes(planned)...)
		if service.PacketsUnrecorded > 0 {
			tableFull = append(tableFull, r.describeTableFull(planned, service.PacketsUnrecorded))
		}
	}
	var notes []string
	for _, similarNotes := range [][]string{allDown, degraded, withoutBackend, unchecked, tableFull} {
		notes = append(notes, truncateNotes(similarNotes, "services")...)
	}
	return append(notes, r.listVIPNotes(slices.Compact(vips)...)...)
}

func describeAllDown(service plan.Service) string {
	return fmt.Sprintf("EVERY BACKEND OF %s IS DOWN, so all backends receive connections; "+
		"'lbctl backend list %[1]s' shows the reasons", service)
}

func describeNoActiveBackend(service plan.Service) string {
	return fmt.Sprintf("%s has no active backend, so it accepts no new connections; add or enable a backend", service)
}

// describeDegradedService returns "" if every backend of service is reachable, and is up or draining.
func (r *Reporter) describeDegradedService(service plan.Service) string {
	var unreachable, failing []plan.Backend
	for _, backend := range service.ConfiguredBackends() {
		if r.describePathProblem(service, backend.Address.Addr) != "" {
			unreachable = append(unreachable, backend)
		} else if backend.Failing && !backend.Draining() {
			failing = append(failing, backend)
		}
	}
	switch {
	case len(unreachable) > 0:
		return fmt.Sprintf("%s cannot reach %d of its backends: %s",
			service, len(unreachable), r.describeBackendProblem(service, unreachable[0]))
	case len(failing) > 0:
		return fmt.Sprintf("%s has %d of its backends down; %s: %s",
			service, len(failing), failing[0].Address, r.describeBackendProblem(service, failing[0]))
	}
	return ""
}

func (r *Reporter) describeTableFull(service plan.Service, packetCount uint64) string {
	if service.Mode == spec.NAT {
		return fmt.Sprintf("service %s dropped %d packets (nat_full): SNAT ports or NAT table exhausted; "+
			"if the count grows, add a --nat-source or backends, or raise --max-flows (now %d)",
			service, packetCount, r.Host.MaxFlows)
	}
	return fmt.Sprintf("service %s found the flow table full for %d packets; "+
		"if the count grows, raise --max-flows (now %d)", service, packetCount, r.Host.MaxFlows)
}

// listHealthCheckNotes warns if the probes of service cannot take the same path as its clients' packets.
func (r *Reporter) listHealthCheckNotes(service plan.Service) []string {
	if service.Health.Type == spec.NoCheck || service.Mode == spec.NAT {
		return nil
	}
	vip := service.Address.VIP
	hostAddress := r.Network.FindHostAddress(vip)
	switch {
	case health.LacksProbeSource(service.Mode, vip, hostAddress):
		return []string{fmt.Sprintf("the backends of %s are not checked: this host's only address is the VIP %s, "+
			"which the backends also have, so they cannot reply to a probe; give this host another address",
			service, vip)}
	case !hostAddress.IsValid():
		return []string{fmt.Sprintf("the backends of %s are checked at their own addresses: this host has no "+
			"address of the same IP version as %s to send probes from; give this host such an address",
			service, vip)}
	}
	return nil
}

// listVIPNotes explains how to route traffic to this host for each VIP that is neither a local address nor announced
// over BGP.
func (r *Reporter) listVIPNotes(vips ...netip.Addr) []string {
	if r.Host.HasBGP {
		return nil
	}
	var notes []string
	for _, vip := range vips {
		if r.State.IsLocalVIP(vip) {
			continue
		}
		gateway := "THIS_HOST"
		if hostAddress := r.Network.FindHostAddress(vip); hostAddress.IsValid() {
			gateway = hostAddress.String()
		}
		device := r.Host.InterfaceName
		if vip.Is6() {
			device += " preferred_lft 0" // The host does not use a deprecated address as a source address.
		}
		notes = append(notes, fmt.Sprintf("%s is neither an address of this host nor announced, so its traffic "+
			"needs a route here: on the router, 'ip route add %s via %s'; "+
			"or if it is in the local subnet, 'ip address add %[2]s dev %[4]s' on this host",
			vip, getHostPrefix(vip), gateway, device))
	}
	return truncateNotes(notes, "VIPs")
}

func (r *Reporter) listNATNotes() []string {
	notes := r.listSNATProblems()
	if r.Program.IsNATResizePending() {
		notes = append(notes, "the NAT table will be resized to --max-flows "+
			"after the connections from before its previous resize have ended")
	}
	return notes
}

func (r *Reporter) listSNATProblems() []string {
	if !r.State.UsesSNAT() {
		return nil
	}
	var problems []string
	if r.State.SNATPortCount() < reconcile.MinSNATPorts {
		problems = append(problems, AddRemedy(reconcile.ErrTooFewSNATPorts).Error())
	}
	for _, address := range r.Host.SNATAddresses {
		if !r.Network.IsLocalAddress(address) {
			problems = append(problems, fmt.Sprintf("--nat-source %s is not an address of this host, "+
				"so replies arrive only if it is routed here; run 'ip address add %s dev %s'",
				address, getHostPrefix(address), r.Host.InterfaceName))
		}
	}
	return problems
}

func listBGPNotes(status *api.BGP) []string {
	if status == nil {
		return nil
	}
	var notes []string
	for _, peer := range status.Peers {
		if peer.Problem != "" {
			notes = append(notes, fmt.Sprintf("BGP peer %s: %s", peer.Address, peer.Problem))
		} else if !peer.Established {
			notes = append(notes, fmt.Sprintf("the BGP session with %s is %s, so that router sends no traffic here; "+
				"check the address, AS number and password on both sides", peer.Address, peer.State))
		}
	}
	return notes
}

func listClusterNotes(status cluster.Status) []string {
	if status.Cluster == nil {
		return nil
	}
	var notes []string
	for _, peer := range status.UnsyncedPeers {
		notes = append(notes, fmt.Sprintf(
			"peer %s is not synchronized, so connections that move from it may break: %s", peer.Address, peer.Reason))
	}
	notes = truncateNotes(notes, "peers")
	if disagreements := status.Cluster.Disagreements; len(disagreements) > 0 {
		notes = append(notes, fmt.Sprintf("the balancers disagree on %d services, such as %s; "+
			"'lbctl cluster status' lists them, and applying the same file to every balancer "+
			"fixes a difference in their specs", len(disagreements), disagreements[0]))
	}
	if status.RejectedFlows > 0 {
		notes = append(notes, fmt.Sprintf("the flow table had no capacity for %d flows from peers; "+
			"size --max-flows for the whole cluster", status.RejectedFlows))
	}
	return notes
}
