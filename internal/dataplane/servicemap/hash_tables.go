//go:build linux

package servicemap

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/spec"
)

// The program finds services and VIPs in two hash tables with chaining. A service with a port range is instead in a
// chain that starts at its VIP, ordered from the narrowest range to the widest.

// A vip is in the VIP hash table for as long as it has services.
type vip struct {
	// record points into the program's state, in mapped kernel memory.
	record       *bpf.VIP
	serviceCount int
}

// A hashChain is a linked list of IDs in kernel memory, terminated by ID 0. One store inserts or removes a node, and
// a removed node keeps its successor, so the program can traverse the list at any time.
type hashChain struct {
	head      *uint16
	getNode   func(id uint16) *bpf.HashNode
	maxLength int
}

func (c hashChain) listIDs() (ids []uint16) {
	for id := *c.head; id != 0; id = c.getNode(id).NextId {
		ids = append(ids, id)
	}
	return ids
}

// findLink returns the field that holds the first ID that matches, or the terminating field if none does.
func (c hashChain) findLink(matches func(id uint16) bool) *uint16 {
	link := c.head
	for *link != 0 && !matches(*link) {
		link = &c.getNode(*link).NextId
	}
	return link
}

// insert adds node before the first ID for which isSuccessor is true. It returns false if the chain is full.
func (c hashChain) insert(node *bpf.HashNode, isSuccessor func(id uint16) bool) bool {
	if len(c.listIDs()) == c.maxLength {
		return false
	}
	link := c.findLink(isSuccessor)
	node.NextId = *link
	bpf.StoreUint16(link, node.Id)
	return true
}

func (c hashChain) remove(node *bpf.HashNode) {
	link := c.findLink(func(id uint16) bool { return id == node.Id })
	bpf.StoreUint16(link, node.NextId)
}

func (m *Map) getServiceNode(id uint16) *bpf.HashNode { return &m.state.Services[id].Node }

func (m *Map) getSinglePortChain(index int) hashChain {
	return hashChain{&m.state.ServiceChains[index], m.getServiceNode, bpf.MaxChainLength}
}

func (m *Map) getPortRangeChain(record *bpf.VIP) hashChain {
	return hashChain{&record.FirstRangeService, m.getServiceNode, bpf.MaxPortRanges}
}

func (m *Map) getVIPChain(index int) hashChain {
	getNode := func(id uint16) *bpf.HashNode { return &m.state.Vips[id].Node }
	return hashChain{&m.state.VipChains[index], getNode, bpf.MaxChainLength}
}

// getChainOf returns the chain in which s belongs. The VIP of s must be in its hash table.
func (m *Map) getChainOf(s *Service) hashChain {
	if s.address.Ports.IsRange() {
		return m.getPortRangeChain(m.vips[s.address.VIP].record)
	}
	return m.getSinglePortChain(s.record.Node.ChainIndex())
}

// discoverServices rebuilds the in-memory indexes from the hash tables. A record that is in no chain is free.
func (m *Map) discoverServices() {
	var serviceIDs []uint16
	for index := range m.state.VipChains {
		serviceIDs = append(serviceIDs, m.getSinglePortChain(index).listIDs()...)
		for _, vipID := range m.getVIPChain(index).listIDs() {
			record := &m.state.Vips[vipID]
			m.vips[record.Node.Address.Addr()] = &vip{record: record}
			serviceIDs = append(serviceIDs, m.getPortRangeChain(record).listIDs()...)
		}
	}
	for _, id := range serviceIDs {
		s := m.newService(id)
		s.requestAging()
		m.indexService(s)
	}
	for address := range m.vips {
		m.removeVIPIfUnused(address)
	}
}

func (m *Map) indexService(s *Service) {
	m.services[s.address] = s
	m.servicesByID[s.id] = s
	m.vips[s.address.VIP].serviceCount++
}

func (m *Map) isLinked(s *Service) bool { return m.services[s.address] == s }

// putVIP adds address to the VIP hash table or updates it. isLocal is true if the host also has the address.
func (m *Map) putVIP(address netip.Addr, isLocal bool) error {
	localFlag := valueIf[uint16](isLocal, 1)
	if existing := m.vips[address]; existing != nil {
		bpf.StoreUint16(&existing.record.IsLocal, localFlag)
		return nil
	}
	isTaken := make([]bool, len(m.state.Vips))
	for _, other := range m.vips {
		isTaken[other.record.Node.Id] = true
	}
	// An ID is always free, because there are no more VIPs than services.
	id := 1 + slices.Index(isTaken[1:], false)
	record := &m.state.Vips[id]
	*record = bpf.VIP{Node: bpf.NewHashNode(uint16(id), address, 0, 0), IsLocal: localFlag}
	if !m.getVIPChain(record.Node.ChainIndex()).insert(&record.Node, func(uint16) bool { return false }) {
		return fmt.Errorf("add VIP %s: %w: its hash collides with those of %d other VIPs; use another address",
			address, ErrCapacityExhausted, bpf.MaxChainLength)
	}
	m.vips[address] = &vip{record: record}
	return nil
}

func (m *Map) removeVIPIfUnused(address netip.Addr) {
	entry := m.vips[address]
	if entry.serviceCount > 0 {
		return
	}
	m.getVIPChain(entry.record.Node.ChainIndex()).remove(&entry.record.Node)
	delete(m.vips, address)
	m.needsGracePeriod = true
}

// linkService makes s visible to the program, with precedence over any wider port range.
func (m *Map) linkService(s *Service) error {
	isWider := func(id uint16) bool {
		return spec.ComparePrecedence(s.address.Ports, decodeAddress(&m.state.Services[id]).Ports) < 0
	}
	chain := m.getChainOf(s)
	if !chain.insert(&s.record.Node, isWider) {
		m.removeVIPIfUnused(s.address.VIP)
		return fmt.Errorf("add service %s: %w: its hash collides with those of %d other services; "+
			"use another address or port", s.address, ErrCapacityExhausted, chain.maxLength)
	}
	m.indexService(s)
	return nil
}

// unlinkService removes s from its chain, so that the program cannot find it, and frees its resources. Its VIP stays in
// its hash table.
func (m *Map) unlinkService(s *Service) {
	m.getChainOf(s).remove(&s.record.Node)
	// A LastPort of 0 marks the record as removed, for the fragment cache entries and NAT entries that
	// still refer to it.
	bpf.StoreUint16(&s.record.LastPort, 0)
	m.removeBackendMACsExcept(s, nil)
	delete(m.services, s.address)
	m.servicesByID[s.id] = nil
	m.vips[s.address.VIP].serviceCount--
	s.revision++
	m.invalidationCount++
	m.needsGracePeriod = true
	m.mayHaveUnusedPages = true
	m.releaseAdmission(s)
}

// Remove stops forwarding for the service at address, if one is installed.
func (m *Map) Remove(address spec.Address) {
	if s := m.services[address]; s != nil {
		m.unlinkService(s)
		m.removeVIPIfUnused(address.VIP)
	}
}
