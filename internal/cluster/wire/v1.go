//go:build linux

package wire

// This file defines version 1 of the serialized form: a stream of v1Message values in the format of encoding/gob.
//
// DO NOT RENAME A FIELD IN THIS FILE. gob matches fields by name and skips unknown ones, so a renamed field decodes as
// zero on a node of another release, without an error. The names are those that release 0.1.0 sent, and each comment
// gives the meaning. Outside the tests, only this file uses them. gob ignores the names of the types.
//
// The structs contain only other structs of this file, predeclared types and net/netip types, whose binary encoding the
// standard library keeps stable. A type from another lbctl package would let a change there alter the format.
//
// A flow hashes to a slot of its service's table, and the slot's owner is a backend. An adoption is the period after a
// change of owner in which flows without a flow entry (untracked flows) go to the previous owner.

import (
	"net/netip"

	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A v1Message is a serialized [Message]. One field is set.
type v1Message struct {
	Node   *v1NodeInfo       // description of the sender
	Share  *v1Advertisement  // advertisement of one service
	Gone   *v1ServiceAddress // service that the sender has removed
	Flows  *v1FlowBatch      // flow entries of one service
	Busy   []v1BackendKey    // draining backends that have just received packets
	Synced bool              // end of the initial state

	// Release 0.1.0 neither sends nor reads this field.
	CompletedSyncs []v1CompletedSync // services of which all flows have been sent
}

type v1CompletedSync struct {
	Service      v1ServiceAddress
	CreationTime int64 // see [CompletedSync.CreationTime]
}

type v1NodeInfo struct {
	Version string // lbctl release, for display
	Drained bool   // the node is out of service

	// Release 0.1.0 neither sends nor reads the next two fields. Zero means 1.
	ProtocolVersion  uint32 // protocol version of the sender
	MinReaderVersion uint32 // oldest protocol version that can read the stream
}

type v1Advertisement struct {
	Address     v1ServiceAddress
	Hash        string // algorithm that fills the slot table, as in the configuration file
	Slots       int    // number of slots
	Affinity    string // packet fields that select a slot, as in the configuration file
	Backends    []v1Backend
	Fingerprint uint64            // hash of the installed slot table
	Adoptions   []v1AdoptionGroup // slots whose untracked flows go to a previous owner
	Seasoned    bool              // the sender's slots are up to date; see [Advertisement.IsAuthoritative]
	Added       int64             // creation time of the service; see [Advertisement.CreationTime]
}

type v1ServiceAddress struct {
	VIP      netip.Addr
	Ports    v1PortRange
	Protocol uint8 // IP protocol number
}

// A v1PortRange includes both of its bounds.
type v1PortRange struct{ First, Last uint16 }

type v1Backend struct {
	Backend v1BackendConfig
	Serving bool  // the backend receives new connections
	Cut     bool  // the sender's health check requires moving the backend's connections
	Warmth  uint8 // slow start percentage, or 0 outside slow start
}

type v1BackendConfig struct {
	Address  v1Endpoint
	Weight   int
	Drain    bool   // the backend keeps its connections and receives no new ones
	Backup   bool   // the backend serves only while no primary backend can
	Bucket   int    // 1-based bucket number for jump hash, or 0
	ServerID string // QUIC-LB server ID in hexadecimal, or empty
}

type v1Endpoint struct {
	Addr netip.Addr
	Port uint16 // 0 keeps the packet's destination port
}

type v1AdoptionGroup struct {
	Previous v1Endpoint // previous owner of the slots
	Running  bool       // the adoption timeout has not expired
	Slots    []uint32   // slot indexes
}

type v1FlowBatch struct {
	Service   v1ServiceAddress
	Firsthand bool // the flows replace the receiver's entries; see [FlowBatch.IsAuthoritative]
	Flows     []v1Flow
}

type v1Flow struct {
	Client      netip.AddrPort
	Port        uint16 // destination port on the VIP
	Backend     v1Endpoint
	Phase       uint8          // one of the v1Phase constants
	Left        uint32         // remaining lifetime in seconds if no further packet arrives
	Source      netip.AddrPort // SNAT address and port, in mode nat only
	BackendPort uint16         // translated destination port, in mode nat only
}

type v1BackendKey struct {
	Service v1ServiceAddress
	Backend v1Endpoint
}

// The values of v1Flow.Phase are independent of the flow table's own numbering.
const (
	v1PhaseOpen      = 1 // established, and last seen by the sender
	v1PhaseSynced    = 2 // established, and last seen by another node
	v1PhaseOnePacket = 3 // UDP flow with a single packet
	v1PhaseHalfOpen  = 4 // TCP handshake in progress
	v1PhaseClosed    = 5 // the client has sent FIN or RST
)

func encodeV1Message(message Message) v1Message {
	serialized := v1Message{
		Busy:           convertSlice(message.ActiveBackends, encodeV1BackendKey),
		Synced:         message.SyncComplete,
		CompletedSyncs: convertSlice(message.CompletedSyncs, encodeV1CompletedSync),
	}
	if info := message.NodeInfo; info != nil {
		serialized.Node = &v1NodeInfo{
			Version:          info.Release,
			Drained:          info.Drained,
			ProtocolVersion:  ProtocolVersion,
			MinReaderVersion: minReaderVersion,
		}
	}
	if message.Advertisement != nil {
		serialized.Share = encodeV1Advertisement(message.Advertisement)
	}
	if message.RemovedService != nil {
		serialized.Gone = new(encodeV1ServiceAddress(*message.RemovedService))
	}
	if batch := message.Flows; batch != nil {
		serialized.Flows = &v1FlowBatch{
			Service:   encodeV1ServiceAddress(batch.Service),
			Firsthand: batch.IsAuthoritative,
			Flows:     convertSlice(batch.Flows, encodeV1Flow),
		}
	}
	return serialized
}

func decodeV1Message(serialized v1Message) (Message, error) {
	message := Message{
		ActiveBackends: convertSlice(serialized.Busy, decodeV1BackendKey),
		SyncComplete:   serialized.Synced,
		CompletedSyncs: convertSlice(serialized.CompletedSyncs, decodeV1CompletedSync),
	}
	if info := serialized.Node; info != nil {
		if info.MinReaderVersion > ProtocolVersion {
			return Message{}, &UnsupportedVersionError{
				Release:          info.Version,
				SenderVersion:    info.ProtocolVersion,
				MinReaderVersion: info.MinReaderVersion,
			}
		}
		message.NodeInfo = &NodeInfo{Release: info.Version, Drained: info.Drained}
	}
	if serialized.Share != nil {
		message.Advertisement = decodeV1Advertisement(serialized.Share)
	}
	if serialized.Gone != nil {
		message.RemovedService = new(decodeV1ServiceAddress(*serialized.Gone))
	}
	if batch := serialized.Flows; batch != nil {
		message.Flows = &FlowBatch{
			Service:         decodeV1ServiceAddress(batch.Service),
			IsAuthoritative: batch.Firsthand,
			Flows:           convertSlice(batch.Flows, decodeV1Flow),
		}
	}
	return message, nil
}

func encodeV1Advertisement(advertisement *Advertisement) *v1Advertisement {
	return &v1Advertisement{
		Address:     encodeV1ServiceAddress(advertisement.Service),
		Hash:        string(advertisement.Hash),
		Slots:       advertisement.SlotCount,
		Affinity:    string(advertisement.Affinity),
		Backends:    convertSlice(advertisement.Backends, encodeV1Backend),
		Fingerprint: advertisement.Fingerprint,
		Adoptions:   convertSlice(advertisement.Adoptions, encodeV1AdoptionGroup),
		Seasoned:    advertisement.IsAuthoritative,
		Added:       advertisement.CreationTime,
	}
}

func decodeV1Advertisement(serialized *v1Advertisement) *Advertisement {
	return &Advertisement{
		Service:         decodeV1ServiceAddress(serialized.Address),
		Hash:            spec.Hash(serialized.Hash),
		SlotCount:       serialized.Slots,
		Affinity:        spec.Affinity(serialized.Affinity),
		Backends:        convertSlice(serialized.Backends, decodeV1Backend),
		Fingerprint:     serialized.Fingerprint,
		Adoptions:       convertSlice(serialized.Adoptions, decodeV1AdoptionGroup),
		IsAuthoritative: serialized.Seasoned,
		CreationTime:    serialized.Added,
	}
}

func encodeV1ServiceAddress(address spec.Address) v1ServiceAddress {
	return v1ServiceAddress{
		VIP:      address.VIP,
		Ports:    v1PortRange{First: address.Ports.First, Last: address.Ports.Last},
		Protocol: uint8(address.Protocol),
	}
}

func decodeV1ServiceAddress(serialized v1ServiceAddress) spec.Address {
	return spec.Address{
		VIP:      serialized.VIP,
		Ports:    spec.Ports{First: serialized.Ports.First, Last: serialized.Ports.Last},
		Protocol: spec.Protocol(serialized.Protocol),
	}
}

func encodeV1Backend(backend Backend) v1Backend {
	return v1Backend{
		Backend: v1BackendConfig{
			Address:  encodeV1Endpoint(backend.Config.Address),
			Weight:   backend.Config.Weight,
			Drain:    backend.Config.Drain,
			Backup:   backend.Config.Backup,
			Bucket:   backend.Config.Bucket,
			ServerID: string(backend.Config.ServerID),
		},
		Serving: backend.Serving,
		Cut:     backend.Cut,
		Warmth:  backend.SlowStartPercent,
	}
}

func decodeV1Backend(serialized v1Backend) Backend {
	return Backend{
		Config: spec.Backend{
			Address:  decodeV1Endpoint(serialized.Backend.Address),
			Weight:   serialized.Backend.Weight,
			Drain:    serialized.Backend.Drain,
			Backup:   serialized.Backend.Backup,
			Bucket:   serialized.Backend.Bucket,
			ServerID: spec.ServerID(serialized.Backend.ServerID),
		},
		Serving:          serialized.Serving,
		Cut:              serialized.Cut,
		SlowStartPercent: serialized.Warmth,
	}
}

func encodeV1Endpoint(endpoint spec.Endpoint) v1Endpoint {
	return v1Endpoint{Addr: endpoint.Addr, Port: endpoint.Port}
}

func decodeV1Endpoint(serialized v1Endpoint) spec.Endpoint {
	return spec.Endpoint{Addr: serialized.Addr, Port: serialized.Port}
}

func encodeV1AdoptionGroup(group plan.AdoptionGroup) v1AdoptionGroup {
	return v1AdoptionGroup{
		Previous: encodeV1Endpoint(group.PreviousOwner),
		Running:  group.Unexpired,
		Slots:    group.Slots,
	}
}

func decodeV1AdoptionGroup(serialized v1AdoptionGroup) plan.AdoptionGroup {
	return plan.AdoptionGroup{
		PreviousOwner: decodeV1Endpoint(serialized.Previous),
		Unexpired:     serialized.Running,
		Slots:         serialized.Slots,
	}
}

func encodeV1Flow(flow conntrack.Flow) v1Flow {
	return v1Flow{
		Client:      flow.Client,
		Port:        flow.Port,
		Backend:     encodeV1Endpoint(flow.Backend),
		Phase:       encodeV1Phase(flow.Phase),
		Left:        flow.SecondsLeft,
		Source:      flow.SNATSource,
		BackendPort: flow.BackendPort,
	}
}

func decodeV1Flow(serialized v1Flow) conntrack.Flow {
	return conntrack.Flow{
		Client:      serialized.Client,
		Port:        serialized.Port,
		Backend:     decodeV1Endpoint(serialized.Backend),
		Phase:       decodeV1Phase(serialized.Phase),
		SecondsLeft: serialized.Left,
		SNATSource:  serialized.Source,
		BackendPort: serialized.BackendPort,
	}
}

func encodeV1Phase(phase flowtable.Phase) uint8 {
	switch phase {
	case flowtable.Open:
		return v1PhaseOpen
	case flowtable.OnePacket:
		return v1PhaseOnePacket
	case flowtable.HalfOpen:
		return v1PhaseHalfOpen
	case flowtable.Closed:
		return v1PhaseClosed
	default:
		return v1PhaseSynced
	}
}

// decodeV1Phase treats an unknown phase as v1PhaseSynced, which keeps the flow for exactly its remaining lifetime.
func decodeV1Phase(serialized uint8) flowtable.Phase {
	switch serialized {
	case v1PhaseOpen:
		return flowtable.Open
	case v1PhaseOnePacket:
		return flowtable.OnePacket
	case v1PhaseHalfOpen:
		return flowtable.HalfOpen
	case v1PhaseClosed:
		return flowtable.Closed
	default:
		return flowtable.Synced
	}
}

func encodeV1CompletedSync(completed CompletedSync) v1CompletedSync {
	return v1CompletedSync{Service: encodeV1ServiceAddress(completed.Service), CreationTime: completed.CreationTime}
}

func decodeV1CompletedSync(serialized v1CompletedSync) CompletedSync {
	return CompletedSync{Service: decodeV1ServiceAddress(serialized.Service), CreationTime: serialized.CreationTime}
}

func encodeV1BackendKey(key spec.BackendKey) v1BackendKey {
	return v1BackendKey{Service: encodeV1ServiceAddress(key.Service), Backend: encodeV1Endpoint(key.Backend)}
}

func decodeV1BackendKey(serialized v1BackendKey) spec.BackendKey {
	return spec.BackendKey{
		Service: decodeV1ServiceAddress(serialized.Service),
		Backend: decodeV1Endpoint(serialized.Backend),
	}
}

// convertSlice applies convert to each element. It returns nil for an empty slice, as gob does.
func convertSlice[From, To any](elements []From, convert func(From) To) []To {
	if len(elements) == 0 {
		return nil
	}
	converted := make([]To, len(elements))
	for i, element := range elements {
		converted[i] = convert(element)
	}
	return converted
}
