package bpf

import (
	"encoding/binary"
	"math"
	"net/netip"
	"sync/atomic"
)

// The hashes in this file must give the same results as those in lib/hash.h.

const (
	// goldenRatio64 is 2^64 divided by the golden ratio, the multiplier of Fibonacci hashing.
	goldenRatio64 = 0x9e3779b97f4a7c15
	// keyFlagFullPath is KEY_FLAG_FULL_PATH in layout.h.
	keyFlagFullPath = 1 << 31
)

func mixBits(value uint64) uint64 {
	value *= goldenRatio64
	return value ^ value>>32
}

// foldAddress folds addr into 64 bits. For IPv4 the low 32 bits are 0.
func foldAddress(family uint8, addr netip.Addr) uint64 {
	bytes := addr.As16()
	firstHalf := binary.LittleEndian.Uint64(bytes[:8])
	secondHalf := binary.LittleEndian.Uint64(bytes[8:])
	if family == uint8(BalancerFamilyFAMILY_IPV4) {
		return secondHalf &^ math.MaxUint32
	}
	return mixBits(firstHalf) ^ secondHalf
}

func getChainIndex(family uint8, addr netip.Addr, key uint32) int {
	mixedKey := uint64(key)
	if family == uint8(BalancerFamilyFAMILY_IPV6) {
		mixedKey *= goldenRatio64
	}
	return int((foldAddress(family, addr) ^ mixedKey) * goldenRatio64 >> (64 - BalancerLayoutHASH_TABLE_BITS))
}

// HashAddress returns the index of addr in BackendUsage, the array that marks the addresses of NAT backends.
func HashAddress(addr netip.Addr) int { return getChainIndex(FamilyOf(addr), addr, 0) }

// NewHashNode returns the unlinked hash table node of a service. For the node of a VIP, protocol and port are 0.
func NewHashNode(id uint16, vip netip.Addr, protocol uint8, port uint16) HashNode {
	key := uint32(SwapPortBytes(port)) | uint32(protocol)<<16 | uint32(FamilyOf(vip))<<24
	return HashNode{Id: id, Address: EncodeAddress(vip), Key: key}
}

func (n *HashNode) family() uint8 { return uint8(n.Key &^ keyFlagFullPath >> 24) }

// SetFullPath sets whether the packets of n's service need the XDP program's full path, which implements the features
// that its fast path omits. The store is atomic.
func (n *HashNode) SetFullPath(enabled bool) {
	key := n.Key &^ keyFlagFullPath
	if enabled {
		key |= keyFlagFullPath
	}
	atomic.StoreUint32(&n.Key, key)
}

// ChainIndex returns the index of the hash table chain that n belongs in.
func (n *HashNode) ChainIndex() int {
	return getChainIndex(n.family(), n.Address.Addr(), n.Key&^keyFlagFullPath)
}

// ConfigureFlowHash sets the inputs of the flow hash of s: the 5-tuple if useFiveTuple is set, and otherwise only
// the client's address and the VIP.
func (s *Service) ConfigureFlowHash(useFiveTuple bool) {
	var portMask uint32
	var protocol uint64
	if useFiveTuple {
		portMask = math.MaxUint32
		protocol = uint64(s.Protocol)
	}
	s.PortMask = portMask
	s.HashSeed = mixBits(mixBits(foldAddress(s.Node.family(), s.Node.Address.Addr())) ^ protocol)
}

// ComputeSlot returns the index, within s, of the slot for the flow from client to servicePort. A slot is a hash bucket
// that is assigned to a backend.
func (s *Service) ComputeSlot(client netip.AddrPort, servicePort uint16) int {
	ports := uint32(SwapPortBytes(client.Port())) | uint32(SwapPortBytes(servicePort))<<16
	key := s.HashSeed ^ foldAddress(s.Node.family(), client.Addr()) ^ uint64(ports&s.PortMask)
	hash := mixBits(key^key>>29) * goldenRatio64 >> 32
	return int(hash * uint64(s.SlotCount) >> 32)
}
