//go:build linux

// Package xdp attaches XDP programs to network interfaces through pinned links, which outlive the process.
package xdp

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// An Interface is an Ethernet interface of this host.
type Interface struct {
	Name  string
	Index int
}

// FindInterface returns the Ethernet interface with the given name.
func FindInterface(name string) (Interface, error) {
	device, err := netlink.LinkByName(name)
	if err != nil {
		return Interface{}, fmt.Errorf("interface %q: %w; 'ip link' lists the interfaces", name, err)
	}
	if linkType := device.Attrs().EncapType; linkType != "ether" {
		return Interface{}, fmt.Errorf("interface %s is of type %s; specify an Ethernet interface", name, linkType)
	}
	return Interface{Name: name, Index: device.Attrs().Index}, nil
}

// Master returns the name of the bridge or bond of which i is a port, or "" if there is none.
func (i Interface) Master() string {
	port, err := netlink.LinkByIndex(i.Index)
	if err != nil || port.Attrs().MasterIndex == 0 {
		return ""
	}
	master, err := netlink.LinkByIndex(port.Attrs().MasterIndex)
	if err != nil || master.Type() != "bridge" && master.Type() != "bond" {
		return ""
	}
	return master.Attrs().Name
}

// A Mode specifies where in the kernel an interface's XDP program runs.
type Mode string

// The modes, spelled as users see them.
const (
	// Detached means that the interface has no XDP program.
	Detached Mode = "detached"
	// Native means that the program runs in the driver.
	Native Mode = "native"
	// Generic means that the program runs in the network stack, which works with any driver but is slower.
	Generic Mode = "generic"
)

// Mode returns the current XDP mode of i. A deleted interface is [Detached].
func (i Interface) Mode() Mode {
	state, err := i.getXDPState()
	switch {
	case err != nil || !state.Attached:
		return Detached
	case state.AttachMode == nl.XDP_ATTACHED_SKB:
		return Generic
	}
	return Native
}

// IsDeleted reports whether i no longer exists.
func (i Interface) IsDeleted() bool {
	_, err := netlink.LinkByIndex(i.Index)
	_, isNotFound := errors.AsType[netlink.LinkNotFoundError](err)
	return isNotFound
}

// IsRunning reports whether i is up and has a carrier.
func (i Interface) IsRunning() bool {
	device, err := netlink.LinkByIndex(i.Index)
	return err == nil && device.Attrs().RawFlags&unix.IFF_LOWER_UP != 0
}

func (i Interface) getXDPState() (netlink.LinkXdp, error) {
	device, err := netlink.LinkByIndex(i.Index)
	if err != nil {
		return netlink.LinkXdp{}, fmt.Errorf("interface %s: %w", i.Name, err)
	}
	if state := device.Attrs().Xdp; state != nil {
		return *state, nil
	}
	return netlink.LinkXdp{}, nil
}
