package netstate

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// A linkSnapshot is an immutable copy of the host's network interfaces and their addresses. An interface is
// "attached" if the XDP program runs on it.
type linkSnapshot struct {
	byIndex map[int]link
	// macs are the MAC addresses of the attached interfaces, then those of the devices stacked on them.
	macs [][6]byte
}

// A link is one network interface.
type link struct {
	name  string
	mac   [6]byte
	mtu   int
	addrs []netip.Addr
	// egressIndex is the index of the attached interface that transmits this link's frames, or 0 if there is none.
	egressIndex int
	// vlanID is the 802.1Q tag of those frames, or 0 if they are untagged.
	vlanID uint16
}

func readLinks(client netlinkClient, attachedIndexes []int) (linkSnapshot, error) {
	kernelLinks, err := RetryDump(client.LinkList)
	if err != nil {
		return linkSnapshot{}, fmt.Errorf("list interfaces: %w", err)
	}
	kernelAddrs, err := RetryDump(func() ([]netlink.Addr, error) { return client.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return linkSnapshot{}, fmt.Errorf("list addresses: %w", err)
	}
	return newLinkSnapshot(kernelLinks, kernelAddrs, attachedIndexes), nil
}

func newLinkSnapshot(kernelLinks []netlink.Link, kernelAddrs []netlink.Addr, attachedIndexes []int) linkSnapshot {
	addrsByIndex := map[int][]netip.Addr{}
	for _, addr := range kernelAddrs {
		addrsByIndex[addr.LinkIndex] = append(addrsByIndex[addr.LinkIndex], toAddr(addr.IP))
	}
	snapshot := linkSnapshot{byIndex: map[int]link{}}
	var stackedMACs [][6]byte
	for _, kernelLink := range kernelLinks {
		attrs := kernelLink.Attrs()
		entry := link{name: attrs.Name, mtu: attrs.MTU, addrs: addrsByIndex[attrs.Index]}
		copy(entry.mac[:], attrs.HardwareAddr)
		// The parent of a veth is its peer, and the index of a parent in another network namespace is not valid in this
		// one.
		hasLocalParent := attrs.NetNsID < 0 && kernelLink.Type() != "veth"
		switch {
		case slices.Contains(attachedIndexes, attrs.Index):
			entry.egressIndex = attrs.Index
			snapshot.macs = append(snapshot.macs, entry.mac)
		case hasLocalParent && slices.Contains(attachedIndexes, attrs.ParentIndex):
			stackedMACs = append(stackedMACs, entry.mac)
			if vlan, ok := kernelLink.(*netlink.Vlan); ok && vlan.VlanProtocol == netlink.VLAN_PROTOCOL_8021Q {
				entry.egressIndex = attrs.ParentIndex
				entry.vlanID = uint16(vlan.VlanId)
			}
		}
		snapshot.byIndex[attrs.Index] = entry
	}
	for _, mac := range stackedMACs {
		if !slices.Contains(snapshot.macs, mac) {
			snapshot.macs = append(snapshot.macs, mac)
		}
	}
	return snapshot
}

// SetInterfaces replaces the indexes of the attached interfaces. Paths are updated asynchronously.
func (r *Resolver) SetInterfaces(attachedIndexes []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attachedIndexes = attachedIndexes
	notify(r.reloadRequests)
}

// MACs returns the MAC addresses of the attached interfaces and of the devices stacked on them.
func (r *Resolver) MACs() [][6]byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.links.macs
}

// MTUs returns the MTU of every interface, by interface index.
func (r *Resolver) MTUs() map[int]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	mtus := map[int]int{}
	for index, link := range r.links.byIndex {
		mtus[index] = link.mtu
	}
	return mtus
}

// GetInterfaceName returns the name of the interface with the given index, or "" if there is none.
func (r *Resolver) GetInterfaceName(index int) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.links.byIndex[index].name
}

// FindHostAddress returns a global unicast address of an attached interface or of a VLAN on one, with the same IP
// version as the address passed as family. It prefers an address that is not a VIP, and returns the zero Addr if there
// is no such address at all.
func (r *Resolver) FindHostAddress(family netip.Addr) netip.Addr {
	r.mu.Lock()
	defer r.mu.Unlock()
	var firstVIP netip.Addr
	for _, index := range slices.Sorted(maps.Keys(r.links.byIndex)) {
		link := r.links.byIndex[index]
		if link.egressIndex == 0 {
			continue
		}
		for _, addr := range link.addrs {
			if !isGlobalInFamily(addr, family) {
				continue
			}
			if !r.localVIPs[addr] {
				return addr
			}
			firstVIP = cmp.Or(firstVIP, addr)
		}
	}
	return firstVIP
}

// IsOnlyAddress reports whether an attached interface, or a VLAN on one, has addr and no other global unicast
// address in the same family.
func (r *Resolver) IsOnlyAddress(addr netip.Addr) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	isAlternative := func(other netip.Addr) bool { return other != addr && isGlobalInFamily(other, addr) }
	for _, link := range r.links.byIndex {
		hasAddr := link.egressIndex != 0 && slices.Contains(link.addrs, addr)
		if hasAddr && !slices.ContainsFunc(link.addrs, isAlternative) {
			return true
		}
	}
	return false
}

func isGlobalInFamily(addr, family netip.Addr) bool {
	return addr.Is4() == family.Is4() && addr.IsGlobalUnicast()
}
