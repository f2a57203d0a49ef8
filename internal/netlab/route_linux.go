package netlab

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// FiveTupleECMP makes ECMP routes hash the 5-tuple, as a hardware router does. Hash policy 3 uses a custom set of
// fields, and 0x37 selects the addresses, the protocol and the ports. Policy 1 (layer 4) would reuse the hash of the
// sender's socket, which crosses a veth with the packet and changes after a retransmission timeout.
var FiveTupleECMP = Sysctls{
	"ipv4/fib_multipath_hash_policy": "3",
	"ipv4/fib_multipath_hash_fields": "0x37",
	"ipv6/fib_multipath_hash_policy": "3",
	"ipv6/fib_multipath_hash_fields": "0x37",
}

// SetRoute adds or replaces the host's route to destination.
func (h *Host) SetRoute(destination netip.Prefix, gateway netip.Addr) error {
	if err := h.Netlink.RouteReplace(&netlink.Route{Dst: toIPNet(destination), Gw: gateway.AsSlice()}); err != nil {
		return fmt.Errorf("route %s via %s: %w", destination, gateway, err)
	}
	return nil
}

// SetECMPRoute adds or replaces the host's route to destination with one that distributes flows over gateways.
func (h *Host) SetECMPRoute(destination netip.Prefix, gateways []netip.Addr) error {
	if err := h.SetSysctls(FiveTupleECMP); err != nil {
		return err
	}
	route := &netlink.Route{Dst: toIPNet(destination)}
	for _, gateway := range gateways {
		route.MultiPath = append(route.MultiPath, &netlink.NexthopInfo{Gw: gateway.AsSlice()})
	}
	return h.Netlink.RouteReplace(route)
}

// setRoutes calls SetRoute for both families.
func (h *Host) setRoutes(destinations Prefixes, gateways Addrs) error {
	return errors.Join(h.SetRoute(destinations[IPv4], gateways[IPv4]), h.SetRoute(destinations[IPv6], gateways[IPv6]))
}
