package api

import (
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
)

// Status is the state of a running balancer.
type Status struct {
	Version    string      `json:"version"`
	Interfaces []Interface `json:"interfaces"`
	// MaxFlows is the capacity of the flow table.
	MaxFlows int `json:"max_flows"`
	// Started is the start time of the daemon.
	Started time.Time `json:"started"`
	Node
	// FlowsLive is the number of unexpired entries that the last periodic scan of the flow table found.
	FlowsLive int       `json:"flows_live"`
	Services  []Service `json:"services"`
	// NAT is nil unless a service is in mode nat.
	NAT *NATTable `json:"nat,omitempty"`
	// BGP and Cluster are each nil unless that feature is configured.
	BGP     *BGP     `json:"bgp,omitempty"`
	Cluster *Cluster `json:"cluster,omitempty"`
	// Drops counts dropped packets by drop reason.
	Drops map[string]uint64 `json:"drops"`
	// Handled counts answered pings, packets punted from XDP to the daemon, and translated NAT replies, with a key
	// for each kind of packet.
	Handled map[string]uint64 `json:"handled"`
	// Notes lists warnings for the operator.
	Notes []string `json:"notes"`
}

// A NATTable is the usage of the NAT connection table at its last periodic scan. The table's capacity is
// [Status.MaxFlows] open connections. Half-open and closed connections are evicted when space is needed.
type NATTable struct {
	Open     int `json:"open"`
	HalfOpen int `json:"half_open"`
	Closed   int `json:"closed"`
	// Ports is the number of source ports that are available for each pair of a SNAT address and a backend.
	Ports int `json:"ports"`
	// MostPortsUsed is the highest number of those ports that open connections use for any one pair.
	MostPortsUsed int `json:"most_ports_used"`
}

// An Interface is a network interface to which the XDP program is attached.
type Interface struct {
	Name string `json:"name"`
	// XDP is the attach mode: native or generic.
	XDP string `json:"xdp"`
}

// Traffic holds the counters of forwarded traffic.
type Traffic struct {
	Packets uint64 `json:"packets"`
	// Bytes counts the bytes of the packets from the IP header on.
	Bytes uint64 `json:"bytes"`
	// Connections counts TCP SYNs, and UDP flows for which a flow entry was created.
	Connections uint64 `json:"connections"`
}

// A Service is the configuration of a service, with its state in the data plane. Each flow hashes to one slot of the
// service's slot table, and the slot's owner is the backend that receives it.
type Service struct {
	Address Address `json:"address"`
	Settings
	// Allow and Deny shadow the prefix lists in Settings, which may be long.
	Allow PrefixSummary `json:"allow,omitzero"`
	Deny  PrefixSummary `json:"deny,omitzero"`

	// Backends is the number of backends, of which ActiveBackends receive new connections.
	Backends       int `json:"backends"`
	ActiveBackends int `json:"active_backends"`
	// AllDown is true if every backend is down. The service then fails open: it sends new connections to unhealthy
	// backends instead of dropping them.
	AllDown bool `json:"all_down"`
	// Fingerprint is a hash of the slot table. Balancers with equal tables have equal fingerprints.
	Fingerprint string `json:"fingerprint"`
	// AdoptingSlots and HoldingSlots count the slots that track flows after a change of owner; see [SlotState].
	AdoptingSlots int `json:"adopting_slots"`
	HoldingSlots  int `json:"holding_slots"`
	Traffic
	// FlowsRecorded counts the flow table entries that were created for the service.
	FlowsRecorded uint64 `json:"flows_recorded"`
	// PacketsUnrecorded counts packets whose flow could not be tracked because the flow table was full.
	PacketsUnrecorded uint64 `json:"packets_unrecorded"`
}

// A BackendState reports whether a backend receives new connections.
type BackendState string

// The states of a backend.
const (
	// Active means that the backend receives new connections.
	Active BackendState = "active"
	// Draining means that the backend is drained or has weight 0. Its established connections continue.
	Draining BackendState = "draining"
	// Down means that the backend fails its health check or has no next hop.
	Down BackendState = "down"
	// Standby means that the backend is a backup, and that a primary backend is available.
	Standby BackendState = "standby"
)

// A Backend is the configuration of one backend of one service, with its state in the data plane.
type Backend struct {
	Service     Address `json:"service"`
	ServiceName string  `json:"service_name,omitempty"`
	spec.Backend
	State BackendState `json:"state"`
	// Healthy is false if the backend fails its health check or has no next hop, whether or not it is draining.
	Healthy bool `json:"healthy"`
	// HealthSince is the time of the last change of Healthy. It is zero if there was none since the daemon started.
	HealthSince time.Time `json:"health_since,omitzero"`
	// Warmth is the percentage of its normal traffic that the backend receives during slow start, and 0 otherwise.
	Warmth int `json:"warmth,omitempty"`
	// Progress is nil unless the backend is draining.
	Progress *DrainProgress `json:"drain_progress,omitempty"`
	// Problem states why the backend is unhealthy or unreachable, and the remedy.
	Problem string `json:"problem,omitempty"`
	// Interface, NextHopMAC and VLAN identify the next hop toward the backend.
	Interface  string `json:"interface,omitempty"`
	NextHopMAC string `json:"next_hop_mac,omitempty"`
	VLAN       uint16 `json:"vlan,omitempty"`
	// TunnelSource is the outer source address of encapsulated packets.
	TunnelSource netip.Addr `json:"tunnel_source,omitzero"`
	// Local is true if the backend runs on the balancer's own host.
	Local bool `json:"local,omitempty"`
	// MTU is the size in bytes of the largest client packet that reaches the backend without fragmentation.
	MTU int `json:"mtu,omitempty"`
	// Slots is the number of slots that the backend owns, and Share is their fraction of all slots, from 0 to 1.
	Slots int     `json:"slots"`
	Share float64 `json:"share"`
	Traffic
}

// A DrainProgress reports whether connections may still depend on a draining backend.
type DrainProgress struct {
	// Flows counts the backend's flow entries whose connections are not closed. An idle connection may have no entry.
	Flows int `json:"flows"`
	// Quiet is a lower bound on the time since the backend received its last packet.
	Quiet Duration `json:"quiet"`
	// SafeIn is the minimum time until Safe becomes true, provided that the backend receives no further packet.
	SafeIn Duration `json:"safe_in"`
	// Safe is true if removing the backend breaks no connection.
	Safe bool `json:"safe"`
	// HeldUp is the reason why another balancer of the cluster may still use the backend. Safe is false unless
	// HeldUp is empty.
	HeldUp string `json:"held_up,omitempty"`
}
