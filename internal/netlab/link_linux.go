package netlab

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/ethtool"
)

const defaultMTU = 1500

// An Interface is a host's network interface.
type Interface struct {
	Host *Host
	Name string
}

// Link returns the interface's current index, MAC address and other state.
func (i Interface) Link() (netlink.Link, error) {
	link, err := i.Host.Netlink.LinkByName(i.Name)
	if err != nil {
		return nil, fmt.Errorf("find interface %s: %w", i.Name, err)
	}
	return link, nil
}

// AddVethPair creates first and second as the two ends of a veth pair, and returns once both have a carrier. An mtu
// of 0 means 1,500.
func AddVethPair(first, second Interface, mtu int) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = first.Name
	attrs.MTU = cmp.Or(mtu, defaultMTU)
	veth := netlink.NewVeth(attrs)
	veth.PeerName = second.Name
	veth.PeerNamespace = netlink.NsFd(second.Host.namespace)
	if err := first.Host.Netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("add veth pair %s and %s: %w", first.Name, second.Name, err)
	}
	for _, end := range []Interface{first, second} {
		if err := end.disableChecksumOffload(); err != nil {
			return err
		}
		if err := end.Host.setLinkUp(end.Name); err != nil {
			return err
		}
	}
	return errors.Join(first.waitForCarrier(), second.waitForCarrier())
}

// disableChecksumOffload makes the sender compute complete checksums. A veth otherwise passes on partial checksums,
// which XDP would forward unmodified.
func (i Interface) disableChecksumOffload() error {
	return i.Host.RunInNamespace(func() error { return ethtool.DisableTxChecksum(i.Name) })
}

// AttachPassProgram attaches an XDP program that passes every frame. Without a program, a veth drops the frames
// that XDP transmits from its peer.
func (i Interface) AttachPassProgram() error {
	const xdpPass = 2
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name:         "lab_pass",
		Type:         ebpf.XDP,
		Flags:        unix.BPF_F_XDP_HAS_FRAGS,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()},
		License:      "MIT",
	})
	if err != nil {
		return fmt.Errorf("load an XDP program: %w", err)
	}
	defer program.Close()
	link, err := i.Link()
	if err != nil {
		return err
	}
	return i.Host.RunInNamespace(func() error { return netlink.LinkSetXdpFd(link, program.FD()) })
}

// AddAddress adds address to the interface, which also adds a route to its prefix.
func (i Interface) AddAddress(address netip.Prefix) error {
	link, err := i.Link()
	if err != nil {
		return err
	}
	request := &netlink.Addr{IPNet: toIPNet(address), Flags: unix.IFA_F_NODAD}
	if err := i.Host.Netlink.AddrAdd(link, request); err != nil {
		return fmt.Errorf("add %s to %s: %w", address, i.Name, err)
	}
	return nil
}

// addBridge creates a bridge named i.Name, and brings it up. An mtu of 0 means 1,500.
func (i Interface) addBridge(mtu int) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = i.Name
	attrs.MTU = cmp.Or(mtu, defaultMTU)
	// A bridge without an explicit MAC address changes its address as ports are added and removed.
	attrs.HardwareAddr = RandomMAC()
	if err := i.Host.Netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}); err != nil {
		return fmt.Errorf("add bridge %s: %w", i.Name, err)
	}
	return i.Host.setLinkUp(i.Name)
}

// addPort adds the interface named port to the bridge i.
func (i Interface) addPort(port string) error {
	bridge, err := i.Link()
	if err != nil {
		return err
	}
	if err := i.Host.Netlink.LinkSetMaster(newNamedLink(port), bridge); err != nil {
		return fmt.Errorf("add %s to bridge %s: %w", port, i.Name, err)
	}
	return i.waitForCarrier()
}

// waitForCarrier waits until the kernel reports the link as up, which can take a second.
func (i Interface) waitForCarrier() error {
	for deadline := time.Now().Add(DefaultTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		link, err := i.Link()
		if err != nil || link.Attrs().OperState == netlink.OperUp {
			return err
		}
	}
	return fmt.Errorf("interface %s has no carrier after %s", i.Name, DefaultTimeout)
}

func (h *Host) setLinkUp(name string) error {
	link, err := Interface{h, name}.Link()
	if err != nil {
		return err
	}
	return h.Netlink.LinkSetUp(link)
}

// RandomMAC returns a locally administered unicast MAC address.
func RandomMAC() net.HardwareAddr {
	mac := net.HardwareAddr{0x02, 0, 0, 0, 0, 0}
	rand.Read(mac[1:])
	return mac
}

func newNamedLink(name string) netlink.Link {
	return &netlink.Device{Name: name}
}

func toIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
