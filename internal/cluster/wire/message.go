//go:build linux

// Package wire defines the messages that the nodes of a cluster exchange, and encodes them.
//
// Each node sends one stream to each peer. A stream starts with the sender's [NodeInfo], an [Advertisement] for each
// of its services and the flows of those services. A message with SyncComplete set ends this initial state, and
// incremental updates follow.
//
// The types in this file are not serialized and may be renamed freely. v1.go defines the serialized form.
package wire

// A flow hashes to a slot of its service's table, and the slot's owner is the backend for new connections. An untracked
// flow is one without a flow entry.

import (
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A Message has one field set. A message of a kind that a later release added decodes with no field set.
type Message struct {
	NodeInfo      *NodeInfo
	Advertisement *Advertisement
	// RemovedService withdraws the advertisement of a service.
	RemovedService *spec.Address
	Flows          *FlowBatch
	// ActiveBackends lists draining backends to which the sender has just forwarded packets.
	ActiveBackends []spec.BackendKey
	// SyncComplete marks the end of the sender's initial state.
	SyncComplete bool
	// CompletedSyncs lists the services whose complete set of flows the sender has just sent.
	CompletedSyncs []CompletedSync
}

// A CompletedSync reports that all flows of a service have been sent.
type CompletedSync struct {
	Service spec.Address
	// CreationTime is the receiver's [Advertisement.CreationTime], as the sender knew it when it began to send the
	// flows.
	CreationTime int64
}

// NodeInfo describes the sender. It is the first message of a stream, and is repeated when it changes.
type NodeInfo struct {
	// Release is the sender's lbctl version, for display only.
	Release string
	// Drained is true if the operator has taken the sender out of service.
	Drained bool
}

// An Advertisement describes one service on the sender. It replaces the previous advertisement of that service.
type Advertisement struct {
	Service spec.Address

	// The slot table is a deterministic function of the next four fields, which are far smaller than the table.
	Hash      spec.Hash
	SlotCount int
	Affinity  spec.Affinity
	// Backends is sorted by address.
	Backends []Backend

	// Fingerprint is a hash of the installed slot table.
	Fingerprint uint64
	// Adoptions lists the slots whose untracked flows go to a previous owner. It is nil if there are none.
	Adoptions []plan.AdoptionGroup
	// IsAuthoritative is true if the service has carried traffic and the sender knows which backend has the untracked
	// flows of each slot.
	IsAuthoritative bool
	// CreationTime is the Unix time in nanoseconds at which the service was added, or 0 if the sender had no peers
	// then. A new value requests all flows of the service, because the sender discarded any that it received earlier.
	CreationTime int64
}

// A Backend is a configured backend and its state on the sender.
type Backend struct {
	Config spec.Backend
	// Serving is true if the backend receives new connections.
	Serving bool
	// Cut is true if the sender's health check requires moving the backend's established connections to other backends.
	Cut bool
	// SlowStartPercent is the percentage of its slots that the backend owns during slow start, and otherwise 0.
	SlowStartPercent uint8
}

// A FlowBatch holds flow entries of one service.
type FlowBatch struct {
	Service spec.Address
	// IsAuthoritative is true if the flows have just opened or closed on the sender, so that they replace the
	// receiver's entries. It is false for flows that were read from the sender's flow table.
	IsAuthoritative bool
	Flows           []conntrack.Flow
}
