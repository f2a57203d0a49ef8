//go:build linux

package doctor

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/ethtool"
	"github.com/lbctl/lbctl/internal/netstate"
)

// These are results of [netlink.Link.Type].
const (
	physicalLinkType = "device"
	vethLinkType     = "veth"
	vlanLinkType     = "vlan"
)

// A device holds the settings of a network interface that affect XDP.
type device struct {
	name, linkType string
	// commandPrefix makes a shell command run in the device's network namespace. It is empty for the current one.
	commandPrefix string
	// features holds the state of each ethtool feature, by the kernel's name for it.
	features      map[string]bool
	hasXDPProgram bool
}

// A topology is a device together with the other devices that its frames pass through: ports, VLANs and a veth peer.
type topology struct {
	device
	// ports are the members of a bridge or a bond.
	ports []device
	// hasVLANs says whether VLAN devices are stacked on the device.
	hasVLANs bool
	// For a veth, either vethPeer or vethPeerErr is set.
	vethPeer    device
	vethPeerErr error
}

func readDevice(link netlink.Link) (device, error) {
	attrs := link.Attrs()
	features, err := ethtool.ReadFeatures(attrs.Name)
	if err != nil {
		return device{}, err
	}
	hasXDPProgram := attrs.Xdp != nil && attrs.Xdp.Attached
	return device{name: attrs.Name, linkType: link.Type(), features: features, hasXDPProgram: hasXDPProgram}, nil
}

func readDeviceByIndex(index int) (device, error) {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return device{}, err
	}
	return readDevice(link)
}

func readTopology(link netlink.Link) (topology, error) {
	root, err := readDevice(link)
	if err != nil {
		return topology{}, err
	}
	allLinks, err := netstate.RetryDump(netlink.LinkList)
	if err != nil {
		return topology{}, fmt.Errorf("list interfaces: %w", err)
	}
	result := topology{device: root}
	index := link.Attrs().Index
	for _, other := range allLinks {
		attrs := other.Attrs()
		// A negative NetNsID means that the parent is in the same network namespace.
		if other.Type() == vlanLinkType && attrs.ParentIndex == index && attrs.NetNsID < 0 {
			result.hasVLANs = true
		}
		if attrs.MasterIndex == index {
			port, err := readDevice(other)
			if err != nil {
				return topology{}, err
			}
			result.ports = append(result.ports, port)
		}
	}
	if root.linkType == vethLinkType {
		result.vethPeer, result.vethPeerErr = readVethPeer(link.Attrs())
	}
	return result, nil
}

// readVethPeer reads the other end of a veth, which may be in another network namespace.
func readVethPeer(veth *netlink.LinkAttrs) (peer device, err error) {
	if veth.NetNsID < 0 {
		return readDeviceByIndex(veth.ParentIndex)
	}
	namespacePath, namespace := openNamespaceByID(veth.NetNsID)
	if !namespace.IsOpen() {
		return device{}, errors.New("its network namespace is in neither /run/netns nor /proc")
	}
	defer namespace.Close()

	var reader sync.WaitGroup
	reader.Go(func() {
		// The thread is never unlocked, so that it exits with the goroutine and runs no other code in the namespace.
		runtime.LockOSThread()
		if setErr := netns.Set(namespace); setErr != nil {
			err = fmt.Errorf("entering its network namespace requires CAP_SYS_ADMIN: %w", setErr)
			return
		}
		peer, err = readDeviceByIndex(veth.ParentIndex)
	})
	reader.Wait()
	peer.commandPrefix = fmt.Sprintf("nsenter --net=%s ", quoteShellWord(namespacePath))
	return peer, err
}

// openNamespaceByID searches the named network namespaces, and those of all threads, for the one whose ID in the
// current namespace is namespaceID. The returned handle is not open if there is no match.
func openNamespaceByID(namespaceID int) (path string, namespace netns.NsHandle) {
	// Glob fails only for a malformed pattern.
	namedPaths, _ := filepath.Glob("/run/netns/*")
	threadPaths, _ := filepath.Glob("/proc/[0-9]*/task/*/ns/net")
	visitedInodes := map[uint64]bool{}
	for _, path := range slices.Concat(namedPaths, threadPaths) {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || visitedInodes[stat.Ino] {
			continue
		}
		visitedInodes[stat.Ino] = true
		namespace, err := netns.GetFromPath(path)
		if err != nil {
			continue
		}
		if id, err := netlink.GetNetNsIdByFd(int(namespace)); err == nil && id == namespaceID {
			return path, namespace
		}
		namespace.Close()
	}
	return "", netns.None()
}
