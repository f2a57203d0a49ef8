//go:build linux

package servicemap

import (
	"net/netip"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// valueIf returns value if condition is true, and 0 otherwise.
func valueIf[T uint8 | uint16](condition bool, value T) T {
	if condition {
		return value
	}
	return 0
}

func selectEncapType(mode spec.Mode, backend netip.Addr) uint8 {
	switch {
	case mode == spec.NAT:
		return bpf.EncapNAT
	case mode == spec.L2:
		return bpf.EncapNone
	case mode == spec.GUE && backend.Is4():
		return bpf.EncapGUEIPv4
	case mode == spec.GUE:
		return bpf.EncapGUEIPv6
	case backend.Is4():
		return bpf.EncapIPv4
	}
	return bpf.EncapIPv6
}

// EncodeRoute returns a backend record with only the fields that the program needs to encapsulate and send a packet.
func EncodeRoute(mode spec.Mode, backend netip.Addr, nextHop plan.NextHop) bpf.Backend {
	return bpf.Backend{
		Address:       bpf.EncodeAddress(backend),
		EncapType:     selectEncapType(mode, backend),
		Source:        bpf.EncodeAddress(nextHop.Source),
		NextHopMac:    nextHop.MAC,
		SourceMac:     nextHop.SourceMAC,
		Ifindex:       uint32(nextHop.Interface),
		Vlan:          bpf.SwapPortBytes(nextHop.VLAN),
		PortOrLinkMtu: uint16(min(nextHop.MTU, spec.MaxMTU)),
		OnLink:        valueIf[uint8](nextHop.OnLink, 1),
	}
}

// encodeBackend returns the record for backend. current is the installed record, from which it keeps the drain start
// time and the generation. The generation distinguishes the backend from earlier ones with the same ID.
func (m *Map) encodeBackend(mode spec.Mode, backend plan.Backend, current bpf.Backend, now uint32) bpf.Backend {
	record := EncodeRoute(mode, backend.Address.Addr, backend.NextHop)
	if mode == spec.NAT {
		record.PortOrLinkMtu = backend.Address.Port
	}
	record.Generation = current.Generation
	record.Mtu = uint16(backend.MTU)
	record.SlowStartPercent = backend.SlowStartPercent

	interfaces := m.loader.Options().Interfaces
	isHairpin := len(interfaces) == 1 && interfaces[0].Index == backend.NextHop.Interface
	isDraining := backend.ShouldMoveUDPFlows()
	record.Flags = valueIf(backend.Down, bpf.BackendDown) |
		valueIf(isDraining, bpf.BackendDraining) |
		valueIf(backend.NextHop.Local, bpf.BackendLocal) |
		valueIf(isHairpin, bpf.BackendHairpin) |
		valueIf(backend.Failing, bpf.BackendFailing) |
		valueIf(backend.PeerOnly, bpf.BackendPeerOnly) |
		// Cut means that the backend's connections were moved to others. invalidateBackends sets the flag, together
		// with a new generation.
		valueIf(backend.Cut, current.Flags&bpf.BackendCut)

	switch {
	case isDraining && current.Flags&bpf.BackendDraining != 0:
		record.DrainingSince = current.DrainingSince
	case isDraining:
		record.DrainingSince = now
	}
	return record
}

func decodeAddress(record *bpf.Service) spec.Address {
	return spec.Address{
		VIP:      record.Node.Address.Addr(),
		Protocol: spec.Protocol(record.Protocol),
		Ports:    spec.Ports{First: record.FirstPort, Last: record.LastPort},
	}
}

func decodeEndpoint(record *bpf.Backend) spec.Endpoint {
	port := valueIf(record.EncapType == bpf.EncapNAT, record.PortOrLinkMtu)
	return spec.Endpoint{Addr: record.Address.Addr(), Port: port}
}

func decodeNextHop(record *bpf.Backend) plan.NextHop {
	if record.Ifindex == 0 {
		return plan.NextHop{Local: record.Flags&bpf.BackendLocal != 0}
	}
	linkMTU := record.PortOrLinkMtu
	if record.EncapType == bpf.EncapNAT {
		linkMTU = record.Mtu
	}
	return plan.NextHop{
		Interface: int(record.Ifindex),
		VLAN:      bpf.SwapPortBytes(record.Vlan),
		MAC:       record.NextHopMac,
		SourceMAC: record.SourceMac,
		Source:    record.Source.Addr(),
		MTU:       int(linkMTU),
		OnLink:    record.OnLink != 0,
	}
}
