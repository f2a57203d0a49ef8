//go:build linux

package loader

import (
	"encoding/binary"
	"math"
	"sync/atomic"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
)

func (l *Loader) setInterfaces(interfaces []xdp.Interface) {
	l.options.Interfaces = interfaces
	if len(interfaces) > 0 {
		l.firstInterfaceIndex.Store(int32(interfaces[0].Index))
	}
}

// FirstInterfaceIndex returns the index of the first configured interface. It is safe for concurrent use.
func (l *Loader) FirstInterfaceIndex() int { return int(l.firstInterfaceIndex.Load()) }

// SetMACs sets the destination MAC addresses of the frames that the program processes. It returns the number of
// addresses that exceeded the program's capacity.
func (l *Loader) SetMACs(macs [][6]byte) (excessCount int) {
	words := &l.State().Settings.LocalMacs
	for i := range words {
		// An address occupies the top six bytes of its word, and a zero word ends the list.
		var word [8]byte
		if i < len(macs) {
			copy(word[2:], macs[i][:])
		}
		atomic.StoreUint64(&words[i], binary.LittleEndian.Uint64(word[:]))
	}
	return max(0, len(macs)-len(words))
}

// SetMTUs sets the MTUs, by interface index, against which the program checks NAT replies.
func (l *Loader) SetMTUs(mtus map[int]int) {
	settings := &l.State().Nat
	interfaces := l.options.Interfaces
	minMTU := uint32(math.MaxUint16)
	for i, iface := range interfaces[:min(len(interfaces), len(settings.Interfaces))] {
		mtu := uint32(min(mtus[iface.Index], math.MaxUint16))
		if mtu != 0 {
			settings.Interfaces[i] = bpf.NATInterface{Ifindex: uint32(iface.Index), Mtu: mtu}
			minMTU = min(minMTU, mtu)
		}
	}
	atomic.StoreUint32(&settings.MinMtu, minMTU)
}
