//go:build linux

package conntrack

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/spec"
)

// MaxSNATAddresses is the maximum number of SNAT addresses of each IP version.
const MaxSNATAddresses = int(bpf.SNATAddressesPerFamily)

// NATStats counts the connections in the NAT tables by state.
type NATStats struct {
	Open, HalfOpen, Closed int
	// MaxPortsInUse is the highest number of open connections from one SNAT address to one backend address and port.
	MaxPortsInUse int
}

// NATStats returns the counts of the last complete sweep, the periodic scan of the tables.
func (t *Tracker) NATStats() NATStats { return t.natStats }

// A portPool identifies the NAT connections that differ only in their SNAT port, and so compete for ports.
type portPool struct {
	backend     netip.AddrPort
	protocol    spec.Protocol
	sourceIndex uint8
}

// A natCounter accumulates NATStats during a sweep.
type natCounter struct {
	stats      NATStats
	portsInUse map[portPool]int
}

func (c *natCounter) add(entry flowtable.Entry, protocol spec.Protocol, backend spec.Endpoint) {
	switch entry.Phase {
	case flowtable.Closed:
		c.stats.Closed++
	case flowtable.HalfOpen:
		c.stats.HalfOpen++
	default:
		c.stats.Open++
		if entry.SourceIndex != flowtable.ClientSource {
			pool := portPool{netip.AddrPortFrom(backend.Addr, entry.BackendPort), protocol, entry.SourceIndex}
			c.portsInUse[pool]++
			c.stats.MaxPortsInUse = max(c.stats.MaxPortsInUse, c.portsInUse[pool])
		}
	}
}

// ReconcileNATTables resizes the NAT table, or removes a table that is no longer needed. It reports whether it changed
// anything. It must not be called during a sweep, whose results refer to the tables by index.
func (t *Tracker) ReconcileNATTables() (bool, error) {
	isNATInUse := false
	for service := range t.services.All {
		if service.IsNAT() {
			isNATInUse = true
			break
		}
	}
	if !isNATInUse {
		t.natStats = NATStats{}
	}
	changed, err := t.loader.ReconcileNATTables(isNATInUse, t.isOldNATTableEmpty)
	if changed || err != nil {
		// isOldNATTableEmpty may describe a table that was just removed. The next sweep sets it again.
		t.isOldNATTableEmpty = false
	}
	return changed, err
}

// SetSNATPorts sets the source ports that new NAT connections may use.
func (t *Tracker) SetSNATPorts(ports []uint16) {
	settings := &t.loader.State().Nat
	for i, port := range ports {
		settings.SnatPorts[i] = bpf.SwapPortBytes(port)
	}
	atomic.StoreUint32(&settings.PortCount, uint32(len(ports)))
	clear(settings.SnatPorts[len(ports):])
}

// SetSNATAddresses sets the source addresses of new NAT connections, at most [MaxSNATAddresses] of each IP version.
// An IP version with no address uses the source address of the route to each backend. Connections from an address
// that is no longer listed are deleted.
func (t *Tracker) SetSNATAddresses(addresses []netip.Addr) error {
	if err := t.removeSNATAddressesExcept(addresses); err != nil {
		return err
	}
	settings := &t.loader.State().Nat
	for familyIndex, isIPv4 := range []bool{true, false} {
		table := settings.SnatAddresses[familyIndex*MaxSNATAddresses:][:MaxSNATAddresses]
		usedLength := 0
		for _, address := range addresses {
			if address.Is4() == isIPv4 {
				usedLength = max(usedLength, 1+insertSNATAddress(table, bpf.EncodeAddress(address)))
			}
		}
		atomic.StoreUint32(&settings.SnatAddressCounts[familyIndex], uint32(usedLength))
	}
	return nil
}

// insertSNATAddress returns the index of address in table, and stores it in the first free element if it is absent.
// NAT entries refer to an address by index, so an address never moves.
func insertSNATAddress(table []bpf.IPAddress, address bpf.IPAddress) int {
	index := slices.Index(table, address)
	if index < 0 {
		index = slices.Index(table, bpf.IPAddress{})
		table[index] = address
	}
	return index
}

// removeSNATAddressesExcept frees the index of each address that is not retained, and deletes its connections.
func (t *Tracker) removeSNATAddressesExcept(retained []netip.Addr) error {
	table := t.loader.State().Nat.SnatAddresses[:]
	removedAny := false
	for i, address := range table {
		if address != (bpf.IPAddress{}) && !slices.Contains(retained, address.Addr()) {
			table[i] = bpf.IPAddress{}
			removedAny = true
		}
	}
	if !removedAny {
		return nil
	}
	// A packet in flight may still be creating a connection from a removed address.
	if err := t.loader.WaitForGracePeriod(); err != nil {
		return err
	}
	return t.loader.NewSweep(func(entry flowtable.Entry) bool {
		usesTable := entry.IsNAT() && int(entry.SourceIndex) < len(table)
		return !usesTable || table[entry.SourceIndex] != bpf.IPAddress{}
	}).Finish()
}
