//go:build linux

package reconcile

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/spec"
)

// MinSNATPorts is the smallest usable SNAT port pool. A single busy client can open about that many concurrent
// connections to one backend.
const MinSNATPorts = 1024

// snatPortPool selects the source ports for connections in mode nat: the ports on which neither the host nor a
// service receives packets.
type snatPortPool struct {
	flows         FlowTable
	listFreePorts func() ([]uint16, error)
	// addresses are the configured SNAT addresses. An IP version without one uses the source address of each route.
	addresses []netip.Addr
	// The reconciler owns the installed map. The pool only reads it.
	installed servicePlans
	// ports lists the source ports that were last written to the data plane.
	ports []uint16
}

// snatSource is an address and protocol on which the balancer receives replies from backends in mode nat.
type snatSource struct {
	address  netip.Addr
	protocol spec.Protocol
}

// usesSNAT reports whether a service replaces its clients' addresses with a SNAT address.
func usesSNAT(settings spec.Settings) bool {
	return settings.Mode == spec.NAT && !settings.PreserveClient
}

// updateSNATPorts polls the host's port settings, because the kernel sends no notification when they change.
func (r *Reconciler) updateSNATPorts() error {
	if !r.UsesNAT() {
		return nil
	}
	return r.snat.update()
}

// update computes the pool, and writes it to the data plane if it has changed.
func (p *snatPortPool) update() error {
	ports, err := p.listFreePorts()
	if err != nil {
		return fmt.Errorf("list the free SNAT ports: %w", err)
	}
	// A service whose VIP is a SNAT address would intercept the backends' replies to SNAT ports in its port range.
	var isServicePort [1 << 16]bool
	sources := p.listSources()
	for address := range p.installed {
		if sources[snatSource{address.VIP, address.Protocol}] {
			for port := int(address.Ports.First); port <= int(address.Ports.Last); port++ {
				isServicePort[port] = true
			}
		}
	}
	ports = slices.DeleteFunc(ports, func(port uint16) bool { return isServicePort[port] })
	if !slices.Equal(ports, p.ports) {
		p.ports = ports
		p.flows.SetSNATPorts(ports)
	}
	return nil
}

// checkPortCount updates the pool, and returns [ErrTooFewSNATPorts] if the pool is too small.
func (p *snatPortPool) checkPortCount() error {
	if err := p.update(); err != nil {
		return err
	}
	if len(p.ports) < MinSNATPorts {
		return ErrTooFewSNATPorts
	}
	return nil
}

// listSources returns the SNAT sources of all installed services.
func (p *snatPortPool) listSources() map[snatSource]bool {
	sources := map[snatSource]bool{}
	for address, service := range p.installed {
		if !usesSNAT(service.Settings) {
			continue
		}
		hasConfiguredAddress := false
		for _, snatAddress := range p.addresses {
			if snatAddress.Is4() == address.VIP.Is4() {
				sources[snatSource{snatAddress, address.Protocol}] = true
				hasConfiguredAddress = true
			}
		}
		if hasConfiguredAddress {
			continue
		}
		for _, backend := range service.Backends {
			sources[snatSource{backend.NextHop.Source, address.Protocol}] = true
		}
	}
	return sources
}
