package api

import "net/netip"

// An ExplainQuery identifies a flow, which need not exist.
type ExplainQuery struct {
	// Service is the name or the address of the service.
	Service string         `json:"service"`
	Client  netip.AddrPort `json:"client"`
	// Port is the destination port. It is needed only for a service on a port range.
	Port uint16 `json:"port,omitempty"`
	// ConnectionID is the QUIC destination connection ID, for a service with affinity quic.
	ConnectionID []byte `json:"connection_id,omitempty"`
}

// A SlotState determines whether a slot tracks its flows. A slot is one element of a service's lookup table: each
// flow hashes to a slot, and the slot's owner is a backend.
type SlotState string

// The states of a slot.
const (
	// Settled means that the slot sends its flows to its owner, and needs no flow entries.
	Settled SlotState = "settled"
	// Adopting means that the slot's owner changed recently. New connections go to the owner and get flow entries,
	// and connections without an entry go to the previous owner.
	Adopting SlotState = "adopting"
	// Holding is the state after Adopting. A flow with an entry goes to that entry's backend, any other flow goes
	// to the owner, and no entry is added.
	Holding SlotState = "holding"
)

// An Explanation reports which backend currently receives a flow's packets, and why.
type Explanation struct {
	Service     Address        `json:"service"`
	ServiceName string         `json:"service_name,omitempty"`
	Mode        Mode           `json:"mode"`
	Client      netip.AddrPort `json:"client"`
	Port        uint16         `json:"port"`

	// Filter describes the result of the service's allow and deny lists for the client.
	Filter string `json:"filter,omitempty"`
	// ClientRate and ServiceRate are the limits on new connections per second from one client and from all clients.
	// Decision and SYN assume that neither limit is exceeded.
	ClientRate  int `json:"client_rate,omitempty"`
	ServiceRate int `json:"service_rate,omitempty"`

	// Slot is the index of the slot that the flow hashes to.
	Slot      int       `json:"slot"`
	SlotState SlotState `json:"slot_state"`
	Owner     Endpoint  `json:"owner"`
	// Previous is the slot's previous owner, and AdoptingFor is the time until the slot leaves the state
	// [Adopting]. Both are set only in that state.
	Previous    Endpoint `json:"previous,omitzero"`
	AdoptingFor Duration `json:"adopting_for,omitempty"`
	// Entry is the flow's connection tracking entry, or nil if the flow is not tracked.
	Entry *Flow `json:"entry"`

	// Decision applies to a packet of an established TCP connection, and to any UDP packet.
	Decision
	// SYN applies to the first packet of a TCP connection. It is nil for UDP.
	SYN *Decision `json:"syn,omitempty"`
}

// A Decision is the forwarding decision for one kind of packet.
type Decision struct {
	// Backend is the zero value if no backend is selected.
	Backend Endpoint `json:"backend"`
	// Reason is a sentence that explains the decision.
	Reason string `json:"reason"`
	// Drop is the drop reason, or empty if the packet is forwarded.
	Drop string `json:"drop,omitempty"`
	// Details has the state and the next hop of Backend.
	Details *Backend `json:"details,omitempty"`
}
