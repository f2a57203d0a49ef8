package netstate

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A netlinkClient sends rtnetlink requests to the network namespace in which it was opened. It is safe for
// concurrent use.
type netlinkClient struct {
	*netlink.Handle
	// rawSocket carries the requests for which the netlink package has no function.
	rawSocket *nl.SocketHandle
}

func openNetlinkClient() (netlinkClient, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return netlinkClient{}, fmt.Errorf("open netlink socket: %w", err)
	}
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_ROUTE)
	if err != nil {
		handle.Close()
		return netlinkClient{}, fmt.Errorf("open netlink socket: %w", err)
	}
	return netlinkClient{Handle: handle, rawSocket: &nl.SocketHandle{Socket: socket}}, nil
}

func (c netlinkClient) close() {
	c.Close()
	c.rawSocket.Close()
}

// isLocalAddress uses a route lookup rather than the address list, because a local route can cover a whole prefix.
func (c netlinkClient) isLocalAddress(addr netip.Addr) bool {
	routes, err := c.RouteGet(addr.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

// getNeighbourEntry returns the kernel's entry for key, or a zero entry if there is none. The netlink package can
// only dump the whole table.
func (c netlinkClient) getNeighbourEntry(key neighbourKey) netlink.Neigh {
	ip := key.addr.AsSlice()
	request := nl.NewNetlinkRequest(unix.RTM_GETNEIGH, 0)
	request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: c.rawSocket}
	request.AddData(&netlink.Ndmsg{Family: uint8(nl.GetIPFamily(ip)), Index: uint32(key.linkIndex)})
	request.AddData(nl.NewRtAttr(netlink.NDA_DST, ip))
	replies, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNEIGH)
	if err != nil || len(replies) != 1 {
		return netlink.Neigh{}
	}
	entry, err := netlink.NeighDeserialize(replies[0])
	if err != nil {
		return netlink.Neigh{}
	}
	return *entry
}

// solicitNeighbour marks the entry for key as used, which starts ARP or neighbour discovery.
func (c netlinkClient) solicitNeighbour(key neighbourKey) error {
	return c.NeighSet(&netlink.Neigh{LinkIndex: key.linkIndex, IP: key.addr.AsSlice(), Flags: netlink.NTF_USE})
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
