// Package probetest provides a [probe.Transport] for tests. It delivers packets to the kernel's real network stack
// through a TUN device in a separate network namespace.
package probetest

import (
	"bytes"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbctl/lbctl/internal/health/probe"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// BackendAddrs are used as a [Backend]'s own addresses, as opposed to its VIP. They are loopback addresses, so that
// probes through ordinary sockets get a reply.
var BackendAddrs = netlab.Addrs{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()}

// probeSources holds the source address of probes, and its subnet, for each address family.
var probeSources = [...]netip.Prefix{
	netlab.IPv4: netip.MustParsePrefix("192.0.2.2/24"),
	netlab.IPv6: netip.MustParsePrefix("2001:db8:1::2/64"),
}

// NewPath returns a path to the VIP of a [Backend].
func NewPath(family netlab.Family) probe.Path {
	return probe.Path{
		Source:  probeSources[family].Addr(),
		VIP:     netlab.VIP[family],
		Mode:    spec.L2,
		Backend: BackendAddrs[family],
		MTU:     1500,
	}
}

// A Backend is a network namespace that has [netlab.VIP] as a local address. It implements the [probe.Transport]
// to that namespace.
type Backend struct {
	*netlab.Host
	tunFile *os.File
	replies chan []byte
	closed  chan struct{}

	mu         sync.Mutex
	impairment Impairment
}

// NewBackend returns a backend that is closed when the test ends.
func NewBackend(t testing.TB) *Backend {
	t.Helper()
	const queueLength = 4096
	host := testutil.NewHost(t)
	tun := &netlink.Tuntap{
		Name:       "tun0",
		Mode:       netlink.TUNTAP_MODE_TUN,
		Flags:      netlink.TUNTAP_NO_PI,
		Queues:     1,
		NonPersist: true,
	}
	testutil.Must(t, host.RunInNamespace(func() error { return netlink.LinkAdd(tun) }))
	backend := &Backend{
		Host: host, tunFile: tun.Fds[0], replies: make(chan []byte, queueLength), closed: make(chan struct{}),
	}
	t.Cleanup(func() {
		close(backend.closed)
		backend.tunFile.Close()
	})
	testutil.Must(t, host.Netlink.LinkSetTxQLen(tun, queueLength))
	testutil.Must(t, host.Netlink.LinkSetUp(tun))
	for _, family := range netlab.Families {
		tunPrefix := netip.PrefixFrom(probeSources[family].Addr().Next(), probeSources[family].Bits())
		testutil.Must(t, netlab.Interface{Host: host, Name: "lo"}.AddAddress(netlab.VIP.HostPrefix(family)))
		testutil.Must(t, netlab.Interface{Host: host, Name: tun.Name}.AddAddress(tunPrefix))
	}
	// The kernel installs the local route of an IPv6 address asynchronously.
	testutil.WaitUntil(t, "the IPv6 VIP to be a local address", func() bool {
		routes, err := host.Netlink.RouteGet(netlab.VIP[netlab.IPv6].AsSlice())
		return err == nil && routes[0].Type == syscall.RTN_LOCAL
	})
	go backend.readReplies()
	return backend
}

// SetImpairment applies impairment to all later packets; nil removes it. Calls of impairment are serialized.
func (b *Backend) SetImpairment(impairment Impairment) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.impairment = impairment
}

// Send implements [probe.Transport].
func (b *Backend) Send(path probe.Path, packet []byte) error {
	if len(packet) > path.MTU {
		return syscall.EMSGSIZE
	}
	b.forwardPacket(packet, true, func(packet []byte) { _, _ = b.tunFile.Write(packet) })
	return nil
}

// Receive implements [probe.Transport]. It appends padding to every packet, as Ethernet does to short frames.
func (b *Backend) Receive(buffer []byte) ([]byte, error) {
	select {
	case packet := <-b.replies:
		return append(append(buffer[:0], packet...), "padding"...), nil
	case <-b.closed:
		return nil, os.ErrClosed
	}
}

// forwardPacket passes a copy of packet through the impairment, and calls deliver for each copy that the impairment
// does not drop.
func (b *Backend) forwardPacket(packet []byte, isToBackend bool, deliver func([]byte)) {
	packet = bytes.Clone(packet)
	delays := DeliverOnce
	b.mu.Lock()
	if b.impairment != nil {
		delays = b.impairment(packet, isToBackend)
	}
	b.mu.Unlock()
	for _, delay := range delays {
		if delay == 0 {
			deliver(packet)
		} else {
			time.AfterFunc(delay, func() { deliver(packet) })
		}
	}
}

func (b *Backend) readReplies() {
	buffer := make([]byte, 1<<16)
	for {
		size, err := b.tunFile.Read(buffer)
		if err != nil {
			return
		}
		b.forwardPacket(buffer[:size], false, b.queueReply)
	}
}

func (b *Backend) queueReply(packet []byte) {
	select {
	case b.replies <- packet:
	case <-b.closed:
	}
}
