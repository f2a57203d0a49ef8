package bpf

import (
	"math/bits"
	"net/netip"
)

// EncodeAddress returns addr in the form that the programs store, in which an IPv4 address is IPv4-mapped.
func EncodeAddress(addr netip.Addr) IPAddress { return IPAddress{Bytes: addr.As16()} }

// Addr is the inverse of [EncodeAddress].
func (a IPAddress) Addr() netip.Addr { return netip.AddrFrom16(a.Bytes).Unmap() }

// FamilyOf returns the IP version of addr: 4 or 6.
func FamilyOf(addr netip.Addr) uint8 {
	if addr.Is4() {
		return uint8(BalancerFamilyFAMILY_IPV4)
	}
	return uint8(BalancerFamilyFAMILY_IPV6)
}

// SwapPortBytes converts port between host and network byte order. The programs support only little-endian hosts.
func SwapPortBytes(port uint16) uint16 { return bits.ReverseBytes16(port) }
