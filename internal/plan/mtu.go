package plan

import (
	"cmp"
	"net/netip"

	"github.com/lbctl/lbctl/internal/spec"
)

// Header sizes in bytes.
const (
	ipv4HeaderSize = 20
	ipv6HeaderSize = 40
	udpHeaderSize  = 8
	gueHeaderSize  = 4
)

// getEncapsulationOverhead returns the number of bytes that a tunnel mode adds to a packet for backend.
func getEncapsulationOverhead(mode spec.Mode, backend netip.Addr) int {
	overhead := ipv6HeaderSize
	if backend.Is4() {
		overhead = ipv4HeaderSize
	}
	if mode == spec.GUE {
		overhead += udpHeaderSize + gueHeaderSize
	}
	return overhead
}

// calculateClientMTU returns the size in bytes of the largest client packet that s can forward to backend.
// linkMTU is 0 if there is no next hop, and discoveredMTU is 0 if no router has reported a path MTU.
func (s Service) calculateClientMTU(backend netip.Addr, linkMTU, discoveredMTU int) int {
	linkMTU = min(linkMTU, spec.MaxMTU)
	if !s.Mode.Tunnels() || linkMTU == 0 {
		return linkMTU
	}
	overhead := getEncapsulationOverhead(s.Mode, backend)
	pathMTU := min(cmp.Or(s.MTU, linkMTU), cmp.Or(discoveredMTU, linkMTU))
	clientMTU := pathMTU - overhead
	// IPv6 senders ignore a reported MTU below 1280, so their packets would be rejected forever.
	if s.Address.VIP.Is6() {
		clientMTU = max(clientMTU, spec.MinIPv6MTU)
	}
	return min(clientMTU, linkMTU-overhead)
}

// CalculatePathMTU returns the path MTU of a tunnel to backend that carries client packets of up
// to clientMTU bytes. clientMTU is typically a value of [Backend.MTU].
func CalculatePathMTU(mode spec.Mode, backend netip.Addr, clientMTU int) int {
	return clientMTU + getEncapsulationOverhead(mode, backend)
}
