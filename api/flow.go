package api

import "net/netip"

// A FlowState is the state of a flow entry. In direct server return it is derived from the client's packets alone.
type FlowState string

// The states of a flow entry.
const (
	// FlowOpen is an established TCP connection, or a UDP flow of more than one packet.
	FlowOpen FlowState = "open"
	// FlowBorrowed is an open flow whose entry was received from another balancer of the cluster, which forwarded
	// the flow last.
	FlowBorrowed FlowState = "borrowed"
	// FlowOnePacket is a UDP flow of which only one packet was seen.
	FlowOnePacket FlowState = "one-packet"
	// FlowHalfOpen is a TCP connection of which only the SYN was seen.
	FlowHalfOpen FlowState = "half-open"
	// FlowClosed is a TCP connection after a FIN or a RST.
	FlowClosed FlowState = "closed"
)

// FlowStates lists every [FlowState].
var FlowStates = []FlowState{FlowOpen, FlowBorrowed, FlowOnePacket, FlowHalfOpen, FlowClosed}

// A Flow is an unexpired entry of the flow table or of the NAT table.
type Flow struct {
	Service Address        `json:"service"`
	Client  netip.AddrPort `json:"client"`
	// Port is the destination port of the client's packets, which is in the service's port range.
	Port    uint16    `json:"port"`
	Backend Endpoint  `json:"backend"`
	State   FlowState `json:"state"`
	// ExpiresIn is the time until the entry expires if no further packet arrives.
	ExpiresIn Duration `json:"expires_in"`
	// Source and BackendPort are set in mode nat. They are the source address and the destination port of the
	// translated packets that the backend receives.
	Source      netip.AddrPort `json:"source,omitzero"`
	BackendPort uint16         `json:"backend_port,omitempty"`
}

// A Filter selects flows or packets. A field with the zero value matches everything.
type Filter struct {
	// Service is the name or the address of a service.
	Service string       `json:"service,omitempty"`
	Client  netip.Prefix `json:"client,omitzero"`
	Backend Endpoint     `json:"backend,omitzero"`
}

// A FlowQuery requests a list of the tracked flows.
type FlowQuery struct {
	Filter
	// State selects only flows in this state, unless it is empty.
	State FlowState `json:"state,omitempty"`
	// Limit is the maximum number of flows to list, or 0 for no limit.
	Limit uint `json:"limit,omitempty"`
}
