package netstate

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A neighbourKey identifies an entry of the kernel's neighbour (ARP and NDP) table.
type neighbourKey struct {
	linkIndex int
	addr      netip.Addr
}

// A neighbour mirrors the kernel's neighbour entry for the next hop of one or more backends.
type neighbour struct {
	backends map[netip.Addr]bool
	// mac is zero while the neighbour is unresolved.
	mac [6]byte
	// state holds the kernel's NUD_* flags. It is NUD_NONE if the kernel has no entry.
	state int
	// isExternallyManaged means that the entry is kept valid without this package, for example by an EVPN daemon.
	isExternallyManaged bool
	// resolveDeadline is the deadline for the first ARP or NDP reply.
	resolveDeadline time.Time
	// solicitErr is the result of the last request to resolve the neighbour.
	solicitErr error
}

func (n *neighbour) isResolved() bool { return n.mac != [6]byte{} }

// needsSolicitation reports whether the kernel's entry is missing, failed or stale. The kernel does not refresh the
// entry by itself, because packets that XDP forwards do not mark it as used.
func (n *neighbour) needsSolicitation() bool {
	isMissingOrStale := n.state == netlink.NUD_NONE || n.state&(netlink.NUD_STALE|netlink.NUD_FAILED) != 0
	return isMissingOrStale && !n.isExternallyManaged
}

// newUnresolvedError explains why the neighbour at addr on linkName has no MAC address.
func (n *neighbour) newUnresolvedError(addr netip.Addr, linkName string) error {
	switch {
	case errors.Is(n.solicitErr, unix.ENOBUFS):
		return fmt.Errorf("cannot resolve %s: the kernel's neighbour table is full; "+
			"raise net.ipv4.neigh.default.gc_thresh3 or net.ipv6.neigh.default.gc_thresh3", addr)
	case n.solicitErr != nil:
		return fmt.Errorf("cannot resolve %s on %s: %w; check the interface", addr, linkName, n.solicitErr)
	}
	return fmt.Errorf("%s does not answer ARP or neighbour discovery on %s; "+
		"check the address, and that the host is up", addr, linkName)
}

// retainNeighbour records that backend uses the neighbour that key identifies, and starts resolving a new neighbour. It
// does nothing for the zero key. The caller must hold r.mu.
func (r *Resolver) retainNeighbour(key neighbourKey, backend netip.Addr) {
	if !key.addr.IsValid() {
		return
	}
	if r.neighbours[key] == nil {
		r.neighbours[key] = &neighbour{backends: map[netip.Addr]bool{}, resolveDeadline: time.Now().Add(resolveTimeout)}
		r.refreshNeighbour(key)
	}
	r.neighbours[key].backends[backend] = true
}

// releaseNeighbour undoes retainNeighbour, and deletes a neighbour that no backend uses. The caller must hold r.mu.
func (r *Resolver) releaseNeighbour(key neighbourKey, backend netip.Addr) {
	neighbour := r.neighbours[key]
	if neighbour == nil {
		return
	}
	delete(neighbour.backends, backend)
	if len(neighbour.backends) == 0 {
		delete(r.neighbours, key)
	}
}

// refreshNeighbour reads the kernel's entry for key, and solicits the neighbour if necessary. The read must come
// first, because soliciting turns a permanent entry into a dynamic one. The caller must hold r.mu.
func (r *Resolver) refreshNeighbour(key neighbourKey) {
	neighbour := r.neighbours[key]
	if neighbour == nil {
		return
	}
	r.updateNeighbour(key, r.client.getNeighbourEntry(key))
	if neighbour.needsSolicitation() {
		neighbour.solicitErr = r.client.solicitNeighbour(key)
	}
}

// updateNeighbour copies the kernel's entry into the neighbour that key identifies, if a backend uses that neighbour.
// The caller must hold r.mu.
func (r *Resolver) updateNeighbour(key neighbourKey, entry netlink.Neigh) {
	neighbour := r.neighbours[key]
	if neighbour == nil {
		return
	}
	neighbour.state = entry.State
	neighbour.isExternallyManaged = entry.Flags&netlink.NTF_EXT_LEARNED != 0 ||
		entry.FlagsExt&netlink.NTF_EXT_MANAGED != 0
	var mac [6]byte
	if entry.State&(netlink.NUD_INCOMPLETE|netlink.NUD_FAILED) == 0 {
		copy(mac[:], entry.HardwareAddr)
	}
	if mac == neighbour.mac {
		return
	}
	neighbour.mac = mac
	for backend := range neighbour.backends {
		r.markChanged(backend)
	}
	close(r.macChanged)
	r.macChanged = make(chan struct{})
}

// waitForNeighbour blocks until the neighbour that key identifies is resolved or its deadline passes. The caller must
// hold r.mu, which is released during the wait.
func (r *Resolver) waitForNeighbour(key neighbourKey) {
	neighbour := r.neighbours[key]
	for neighbour != nil && !neighbour.isResolved() && time.Now().Before(neighbour.resolveDeadline) {
		macChanged := r.macChanged
		timeout := time.After(time.Until(neighbour.resolveDeadline))
		r.mu.Unlock()
		select {
		case <-macChanged:
		case <-timeout:
		}
		r.mu.Lock()
	}
}
