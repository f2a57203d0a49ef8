package testutil

import (
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/lbctl/lbctl/internal/netlab"
)

// IsolateNode drops every frame to and from node until reconnect is called. The node's link keeps its carrier.
func IsolateNode(t testing.TB, network *netlab.Network, node *netlab.Node) (reconnect func()) {
	t.Helper()
	router := network.Router.Netlink
	eth0, err := node.Eth0.Link()
	Must(t, err)
	port, err := router.LinkByIndex(eth0.Attrs().ParentIndex)
	Must(t, err)
	// The router's end of the node's veth pair moves to a bridge that is down, which forwards nothing.
	blackhole := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	blackhole.Name = "off-" + port.Attrs().Name
	Must(t, router.LinkAdd(blackhole))
	Must(t, router.LinkSetMaster(port, blackhole))
	return func() {
		t.Helper()
		Must(t, router.LinkSetMasterByIndex(port, port.Attrs().MasterIndex))
		Must(t, router.LinkDel(blackhole))
	}
}
