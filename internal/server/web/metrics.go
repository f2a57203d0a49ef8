package web

import (
	"slices"
	"strconv"

	"github.com/lbctl/lbctl/api"
)

// buildSnapshotMetrics converts snapshot to Prometheus metrics, which docs/metrics.md documents.
func buildSnapshotMetrics(snapshot api.Snapshot) familyList {
	var families familyList
	families.addNodeMetrics(snapshot.Status)
	families.addServiceMetrics(snapshot.Services)
	families.addBackendMetrics(snapshot.Backends)
	if snapshot.NAT != nil {
		families.addNATMetrics(snapshot.NAT)
	}
	if snapshot.BGP != nil {
		families.addBGPMetrics(snapshot.BGP)
	}
	if snapshot.Cluster != nil {
		families.addClusterMetrics(snapshot.Cluster)
	}
	return families
}

func (f *familyList) addNodeMetrics(status api.Status) {
	versionTable := newSeriesTable(f, []string{status.Version}, func(version *string) labelSet {
		return newLabelSet("version", *version)
	})
	versionTable.addInfoMetric("build_info", "The daemon's version.")
	interfaceTable := newSeriesTable(f, status.Interfaces, func(attached *api.Interface) labelSet {
		return newLabelSet("interface", attached.Name).withLabel("xdp", attached.XDP)
	})
	interfaceTable.addInfoMetric("interface_info", "An interface, and the XDP attach mode on that interface.")
	f.addScalar("ready", "Whether this balancer is ready for traffic.", boolToFloat(status.Unready == ""))
	f.addScalar("drained", "Whether this balancer is drained.", boolToFloat(status.Drained))
	f.addScalar("flows", "Unexpired entries in the flow table at its last sweep.", float64(status.FlowsLive))
	f.addScalar("max_flows", "Capacity of the flow table.", float64(status.MaxFlows))
	f.addCounts("dropped_packets_total", "Packets that the XDP program dropped.", "reason", status.Drops)
	f.addCounts("handled_packets_total", "Answered pings, packets that took the slow path, and translated NAT replies.",
		"how", status.Handled)
}

func (f *familyList) addNATMetrics(nat *api.NATTable) {
	f.addCounts("nat_connections", "Connections in the NAT table at its last sweep.", "state", map[string]uint64{
		"open":      uint64(nat.Open),
		"half-open": uint64(nat.HalfOpen),
		"closed":    uint64(nat.Closed),
	})
	f.addScalar("nat_ports", "Source ports available for each pair of a SNAT address and a backend.",
		float64(nat.Ports))
	f.addScalar("nat_most_ports_used", "The highest number of open connections from one SNAT address to one backend.",
		float64(nat.MostPortsUsed))
}

// addTrafficMetrics adds the counters that both services and backends have. prefix starts their names.
func addTrafficMetrics[Row any](table seriesTable[Row], prefix string, getTraffic func(*Row) api.Traffic) {
	table.addMetric(prefix+"_packets_total", "Packets forwarded.",
		func(row *Row) float64 { return float64(getTraffic(row).Packets) })
	table.addMetric(prefix+"_bytes_total", "Bytes forwarded, counted from the IP header.",
		func(row *Row) float64 { return float64(getTraffic(row).Bytes) })
	table.addMetric(prefix+"_connections_total", "TCP SYNs forwarded, and flow entries created for UDP.",
		func(row *Row) float64 { return float64(getTraffic(row).Connections) })
}

// addServiceMetrics adds the metrics of each service. A service's slot table is its hash table: each flow hashes to
// one slot, which one backend owns. [api.SlotState] defines the states of a slot.
func (f *familyList) addServiceMetrics(services []api.Service) {
	infoTable := newSeriesTable(f, services, func(service *api.Service) labelSet {
		return newLabelSet("service", service.Label()).
			withLabel("address", service.Address.String()).
			withLabel("mode", string(service.Mode)).
			withLabel("hash", string(service.Hash))
	})
	infoTable.addInfoMetric("service_info", "A service's address and settings.")

	table := newSeriesTable(f, services, func(service *api.Service) labelSet {
		return newLabelSet("service", service.Label())
	})
	addTrafficMetrics(table, "service", func(service *api.Service) api.Traffic { return service.Traffic })
	table.addMetric("service_backends", "Backends of the service.",
		func(service *api.Service) float64 { return float64(service.Backends) })
	table.addMetric("service_active_backends", "Backends that receive new connections.",
		func(service *api.Service) float64 { return float64(service.ActiveBackends) })
	table.addMetric("service_all_down", "Whether every backend is down, in which case all receive connections.",
		func(service *api.Service) float64 { return boolToFloat(service.AllDown) })
	table.addMetric("service_flows_recorded_total", "Entries created in the flow table.",
		func(service *api.Service) float64 { return float64(service.FlowsRecorded) })
	table.addMetric("service_unrecorded_packets_total", "Packets not tracked because the flow table was full.",
		func(service *api.Service) float64 { return float64(service.PacketsUnrecorded) })
	table.addMetric("service_fingerprint", "A hash of the slot table, equal on balancers whose tables are equal.",
		getFingerprintValue)
	f.addSlotStateMetric(table)
}

// getFingerprintValue returns the fingerprint as a sample value, because a label would create a new series at each
// change of the table. A float64 represents the fingerprint's 48 bits exactly.
func getFingerprintValue(service *api.Service) float64 {
	fingerprint, _ := strconv.ParseUint(service.Fingerprint, 16, 64)
	return float64(fingerprint)
}

func (f *familyList) addSlotStateMetric(services seriesTable[api.Service]) {
	type slotCount struct {
		labels labelSet
		count  int
	}
	rows := make([]slotCount, 0, 3*len(services.rows))
	for index, service := range services.rows {
		labels := services.rowLabels[index]
		settledCount := service.Slots - service.AdoptingSlots - service.HoldingSlots
		rows = append(rows,
			slotCount{labels.withLabel("state", string(api.Settled)), settledCount},
			slotCount{labels.withLabel("state", string(api.Adopting)), service.AdoptingSlots},
			slotCount{labels.withLabel("state", string(api.Holding)), service.HoldingSlots})
	}
	table := newSeriesTable(f, rows, func(row *slotCount) labelSet { return row.labels })
	table.addMetric("service_slots", "Slots in each state.", func(row *slotCount) float64 { return float64(row.count) })
}

func (f *familyList) addBackendMetrics(backends []api.Backend) {
	table := newSeriesTable(f, backends, func(backend *api.Backend) labelSet {
		return newLabelSet("service", backend.ServiceLabel()).withLabel("backend", backend.Address.String())
	})
	addTrafficMetrics(table, "backend", func(backend *api.Backend) api.Traffic { return backend.Traffic })
	table.addMetric("backend_healthy", "Whether the backend passes its health check and has a next hop.",
		func(backend *api.Backend) float64 { return boolToFloat(backend.Healthy) })
	table.addMetric("backend_draining", "Whether the backend is drained or has weight 0.",
		func(backend *api.Backend) float64 { return boolToFloat(backend.State == api.Draining) })
	table.addMetric("backend_slots", "Slots that the backend owns.",
		func(backend *api.Backend) float64 { return float64(backend.Slots) })
}

func (f *familyList) addBGPMetrics(bgp *api.BGP) {
	getPeerLabels := func(peer *api.BGPPeer) labelSet { return newLabelSet("peer", peer.Address.String()) }
	peerTable := newSeriesTable(f, bgp.Peers, getPeerLabels)
	peerTable.addMetric("bgp_peer_established", "Whether the BGP session with the router is established.",
		func(peer *api.BGPPeer) float64 { return boolToFloat(peer.Established) })
	peerTable.addMetric("bgp_peer_graceful_restart", "Whether the router retains the routes while the daemon restarts.",
		func(peer *api.BGPPeer) float64 { return boolToFloat(peer.GracefulRestart) })

	bfdPeers := slices.DeleteFunc(slices.Clone(bgp.Peers), func(peer api.BGPPeer) bool { return peer.BFD == "" })
	bfdTable := newSeriesTable(f, bfdPeers, getPeerLabels)
	bfdTable.addMetric("bgp_peer_bfd_up", "Whether the BFD session with the router is up.",
		func(peer *api.BGPPeer) float64 { return boolToFloat(peer.BFD == "up") })

	f.addScalar("bgp_routes", "Announced VIPs.", float64(len(bgp.Routes)))
	routeTable := newSeriesTable(f, bgp.Routes, func(route *api.Route) labelSet {
		return newLabelSet("vip", route.VIP.String())
	})
	routeTable.addMetric("bgp_route_demoted", "Whether the VIP has a lower preference because no backend is healthy.",
		func(route *api.Route) float64 { return boolToFloat(route.Demoted) })
}

func (f *familyList) addClusterMetrics(cluster *api.Cluster) {
	f.addScalar("cluster_disagreements", "Services whose tables differ between members, or that some members lack.",
		float64(len(cluster.Disagreements)))
	peers := slices.DeleteFunc(slices.Clone(cluster.Members), func(member api.Member) bool { return member.Self })
	table := newSeriesTable(f, peers, func(peer *api.Member) labelSet {
		return newLabelSet("peer", peer.Address.String())
	})
	table.addMetric("cluster_peer_connected", "Whether this balancer receives the peer's state.",
		func(peer *api.Member) float64 { return boolToFloat(peer.Connected) })
	table.addMetric("cluster_peer_drained", "Whether the peer is drained.",
		func(peer *api.Member) float64 { return boolToFloat(peer.Drained) })
	table.addMetric("cluster_sent_flows_total", "Flow entries sent to the peer.",
		func(peer *api.Member) float64 { return float64(peer.FlowsSent) })
	table.addMetric("cluster_received_flows_total", "Flow entries received from the peer.",
		func(peer *api.Member) float64 { return float64(peer.FlowsReceived) })
	table.addMetric("cluster_sent_bytes_total", "Bytes sent to the peer.",
		func(peer *api.Member) float64 { return float64(peer.BytesSent) })
	table.addMetric("cluster_received_bytes_total", "Bytes received from the peer.",
		func(peer *api.Member) float64 { return float64(peer.BytesReceived) })
}
