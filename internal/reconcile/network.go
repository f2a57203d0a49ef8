//go:build linux

package reconcile

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// HostAddresses are the addresses at which routers reach this host. An address is zero if the host has none of
// that IP version.
type HostAddresses struct {
	IPv4, IPv6 netip.Addr
}

// HandleNetworkChange applies the resolver's changes of links, addresses and next hops. It returns, in ascending order,
// the backends whose next hop changed and the VIPs that became or ceased to be local addresses.
func (r *Reconciler) HandleNetworkChange() ([]netip.Addr, error) {
	r.updateLinks()
	changed := r.nextHops.ApplyChanges()
	err := r.refreshServices(r.findServicesUsing(changed))
	return slices.SortedFunc(maps.Keys(changed), netip.Addr.Compare), err
}

// HandlePathMTU applies a router's ICMP report that a tunnel packet from source to backend exceeded mtu.
func (r *Reconciler) HandlePathMTU(source, backend netip.Addr, mtu int) error {
	isLower := r.nextHops.LearnPathMTU(source, backend, mtu)
	if !isLower {
		return nil
	}
	r.logger.Info("a router reported a lower path MTU", "backend", backend, "mtu", r.nextHops.PathMTUs[backend])
	return r.refreshServices(r.findServicesUsing(map[netip.Addr]bool{backend: true}))
}

// Reattach attaches the XDP program to interfaces after one of them was deleted and created again. The resolver
// then reports the new next hops as a network change.
func (r *Reconciler) Reattach(interfaces []xdp.Interface) error {
	r.resolver.SetInterfaces(ListInterfaceIndexes(interfaces))
	return r.links.Reattach(interfaces)
}

// updateLinks copies the interfaces' MTUs and MAC addresses to the data plane, and reads the host's addresses.
func (r *Reconciler) updateLinks() {
	r.links.SetMTUs(r.resolver.MTUs())
	excessCount := r.links.SetMACs(r.resolver.MACs())
	if excessCount > 0 {
		r.logger.Warn("the interfaces have too many MAC addresses; frames to the excess addresses are not balanced",
			"excess", excessCount)
	}
	addresses := HostAddresses{
		IPv4: r.resolver.FindHostAddress(netip.IPv4Unspecified()),
		IPv6: r.resolver.FindHostAddress(netip.IPv6Unspecified()),
	}
	if addresses == r.hostAddresses {
		return
	}
	r.hostAddresses = addresses
	// The host's addresses are the source addresses of every service's probes.
	for address := range r.installed {
		r.pendingServices[address] = true
	}
}

// findServicesUsing returns the installed services whose VIP, or one of whose backends, is in the given set of
// addresses.
func (r *Reconciler) findServicesUsing(addresses map[netip.Addr]bool) serviceSet {
	if len(addresses) == 0 {
		return nil
	}
	isAffected := func(backend plan.Backend) bool { return addresses[backend.Address.Addr] }
	services := serviceSet{}
	for address, service := range r.installed {
		if addresses[address.VIP] || slices.ContainsFunc(service.Backends, isAffected) {
			services[address] = true
		}
	}
	return services
}

// ListBackendAddresses returns the distinct backend addresses of services in ascending order.
func ListBackendAddresses(services []spec.Service) []netip.Addr {
	var addresses []netip.Addr
	for _, service := range services {
		addresses = append(addresses, service.BackendAddresses()...)
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

// ListInterfaceIndexes returns the kernel's index of each interface.
func ListInterfaceIndexes(interfaces []xdp.Interface) []int {
	indexes := make([]int, len(interfaces))
	for i, networkInterface := range interfaces {
		indexes[i] = networkInterface.Index
	}
	return indexes
}
