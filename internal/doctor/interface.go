//go:build linux

package doctor

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
)

// checkInterface checks the link state, XDP mode and offloads of the named interface. shouldBeAttached means that
// a running daemon has attached its XDP program to the interface.
func checkInterface(name, pinDir string, shouldBeAttached bool) []api.Finding {
	iface, err := xdp.FindInterface(name)
	if err != nil {
		return []api.Finding{interfaceCheck.newFault("", "%v", err)}
	}
	link, err := netlink.LinkByIndex(iface.Index)
	if err != nil {
		return []api.Finding{interfaceCheck.newFault("", "read interface %s: %v", name, err)}
	}
	xdpFinding, isNativeXDP := checkXDPMode(iface, pinDir)
	if shouldBeAttached && iface.Mode() == xdp.Detached {
		xdpFinding = xdpCheck.newFault("systemctl restart lbctl",
			"%s has lost its XDP program; restart the daemon", name)
	}
	findings := []api.Finding{checkLinkState(iface, link.Attrs()), xdpFinding}

	topology, err := readTopology(link)
	if err != nil {
		return append(findings, offloadsCheck.newNote("", "cannot read the offloads of %s: %v", name, err))
	}
	conflicts := topology.checkOffloads(isNativeXDP)
	return append(findings, offloadsCheck.defaultToOK(conflicts, "no offload of %s conflicts with XDP", name)...)
}

func checkLinkState(iface xdp.Interface, attrs *netlink.LinkAttrs) api.Finding {
	switch master := iface.Master(); {
	case master != "":
		return interfaceCheck.newFault("lbctl doctor --interface "+quoteShellWord(master),
			"%s is a port of %s, which the routes use; run lbctl on %[2]s", iface.Name, master)
	case attrs.Flags&net.FlagUp == 0:
		return interfaceCheck.newFault("ip link set dev "+quoteShellWord(iface.Name)+" up", "%s is down", iface.Name)
	case !iface.IsRunning():
		return interfaceCheck.newFault("", "%s has no carrier; check its cable and its link partner", iface.Name)
	}
	return interfaceCheck.newOK("%s is up, with MTU %d", iface.Name, attrs.MTU)
}

// checkXDPMode returns the finding about the interface's XDP mode. isNative is true if the XDP program runs in native
// mode, or is likely to once it is attached.
func checkXDPMode(iface xdp.Interface, pinDir string) (finding api.Finding, isNative bool) {
	const genericXDP = "generic XDP, which is several times slower"
	supportsNative, queryErr := queryNativeXDPSupport(iface.Index)
	mode := iface.Mode()
	switch err := checkProgramOwnership(iface, pinDir); {
	case err != nil:
		modeKeyword := "xdpdrv"
		if mode == xdp.Generic {
			modeKeyword = "xdpgeneric"
		}
		fix := fmt.Sprintf("ip link set dev %s %s off", quoteShellWord(iface.Name), modeKeyword)
		return xdpCheck.newFault(fix, "%v", err), supportsNative
	case mode == xdp.Native:
		return xdpCheck.newOK("%s runs native XDP", iface.Name), true
	case queryErr == nil && !supportsNative:
		return xdpCheck.newNote("", "the driver of %s does not support native XDP, so lbctl uses %s; "+
			"use a network card or a bond instead of a bridge", iface.Name, genericXDP), false
	case mode == xdp.Generic:
		return xdpCheck.newNote("lbctl unload", "%s runs %s: its driver or that of another interface refused "+
			"native XDP, as many do with LRO, a large MTU or too few queues; fix the cause, stop the daemon, "+
			"unload (which stops forwarding) and start the daemon again", iface.Name, genericXDP), false
	case queryErr != nil:
		return xdpCheck.newOK("%s has no XDP program; on this kernel, support for native XDP is unknown "+
			"until the daemon runs", iface.Name), true
	}
	return xdpCheck.newOK("%s has no XDP program, and its driver supports native XDP", iface.Name), true
}

// checkProgramOwnership returns an error if iface runs an XDP program that lbctl has not pinned in pinDir.
func checkProgramOwnership(iface xdp.Interface, pinDir string) error {
	hook, err := iface.Hook(pinDir)
	if err != nil {
		return err
	}
	// Without privileges the pins are unreadable, so lbctl's own program would be mistaken for another tool's.
	if isPrivileged := xdp.CheckPrivileges() == nil; !isPrivileged {
		return nil
	}
	err = hook.CheckOwnership(iface)
	if errors.Is(err, xdp.ErrForeignProgram) {
		return fmt.Errorf("%w; if the program is lbctl's, specify the same --pin-dir, "+
			"or run 'lbctl unload' or 'lbctl decap --remove' with the --pin-dir that it was attached with", err)
	}
	return err
}

// These constants of the "netdev" generic netlink family come from <linux/netdev.h>.
const (
	netdevCmdDevGet       = 1
	netdevAttrIfindex     = 1
	netdevAttrXDPFeatures = 3
	netdevXDPActBasic     = 1
)

// queryNativeXDPSupport reports whether the driver of an interface supports native XDP. It fails before Linux 6.3,
// which added the query.
func queryNativeXDPSupport(interfaceIndex int) (bool, error) {
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return false, err
	}
	request := nl.NewNetlinkRequest(int(family.ID), 0)
	request.AddRawData([]byte{netdevCmdDevGet, byte(family.Version), 0, 0}) // struct genlmsghdr
	request.AddRawData(nl.NewRtAttr(netdevAttrIfindex, nl.Uint32Attr(uint32(interfaceIndex))).Serialize())
	replies, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(replies) == 0 {
		return false, cmp.Or(err, errors.ErrUnsupported)
	}
	attrs, err := nl.ParseRouteAttrAsMap(replies[0][nl.SizeofGenlmsg:])
	features := attrs[netdevAttrXDPFeatures].Value
	if len(features) != 8 {
		return false, cmp.Or(err, errors.ErrUnsupported)
	}
	return binary.NativeEndian.Uint64(features)&netdevXDPActBasic != 0, nil
}
