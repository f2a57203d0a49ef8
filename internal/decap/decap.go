//go:build linux

// Package decap manages the XDP program that decapsulates the balancers' IP-in-IP and GUE tunnels on a backend.
package decap

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
)

var (
	// ErrNotAttached means that the program is not attached to the interface.
	ErrNotAttached = errors.New("the interface does not decapsulate tunnels")
	// ErrOtherRelease means that the attached program is from a release of lbctl that has different counters.
	ErrOtherRelease = errors.New("another release of lbctl attached the decapsulator")
)

// A Decapsulator manages the program on one interface. The program is pinned, so it outlives the process.
type Decapsulator struct {
	xdp.Interface
	hook xdp.Hook
}

// New returns the Decapsulator for the named interface, whether or not the program is attached to it.
func New(pinDir, interfaceName string) (Decapsulator, error) {
	if err := xdp.CheckHost(pinDir); err != nil {
		return Decapsulator{}, err
	}
	iface, err := xdp.FindInterface(interfaceName)
	if err != nil {
		return Decapsulator{}, err
	}
	hook, err := iface.Hook(pinDir)
	if err != nil {
		return Decapsulator{}, err
	}
	return Decapsulator{Interface: iface, hook: hook}, nil
}

// Load loads the program without attaching it. The program decapsulates only packets whose outer source is in one of
// the trusted prefixes. If pinDir is not empty, the counters and the tail call map are pinned there, or reused from
// there.
func Load(trusted []netip.Prefix, pinDir string) (*bpf.DecapObjects, error) {
	spec, err := bpf.LoadDecap()
	if err != nil {
		return nil, err
	}
	trie := spec.Maps[bpf.DecapMapBalancers]
	trie.MaxEntries = uint32(len(trusted))
	for _, prefix := range trusted {
		trie.Contents = append(trie.Contents, ebpf.MapKV{Key: encodePrefix(prefix), Value: uint8(1)})
	}
	if pinDir != "" {
		spec.Maps[bpf.DecapMapOutcomes].Pinning = ebpf.PinByName
		spec.Maps[xdp.NextProgramPin].Pinning = ebpf.PinByName
	}
	var objects bpf.DecapObjects
	options := &ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: pinDir}}
	if err := spec.LoadAndAssign(&objects, options); err != nil {
		return nil, fmt.Errorf("load the XDP program: %w", err)
	}
	return &objects, nil
}

// encodePrefix returns the LPM trie key for prefix. The key starts with the family, and an IPv4 address is IPv4-mapped.
func encodePrefix(prefix netip.Prefix) bpf.DecapPrefix {
	const familyBits = 32
	const addressBits = 128
	addr := prefix.Masked().Addr()
	return bpf.DecapPrefix{
		Length:  uint32(familyBits + addressBits - addr.BitLen() + prefix.Bits()),
		Family:  uint32(bpf.FamilyOf(addr)),
		Address: bpf.DecapAddress(bpf.EncodeAddress(addr)),
	}
}

// Attach attaches a program that decapsulates tunnel packets from the trusted prefixes. It replaces an attached program
// and its prefixes, but keeps the counters.
func (d Decapsulator) Attach(trusted []netip.Prefix) error {
	var objects *bpf.DecapObjects
	loadProgram := func() (*ebpf.Program, error) {
		var err error
		objects, err = d.loadWithPins(trusted)
		if err != nil {
			return nil, err
		}
		return objects.LbctlDecap, nil
	}
	err := d.hook.Attach(d.Interface, xdp.Decapsulator, false, loadProgram)
	if objects != nil {
		objects.Close()
	}
	return err
}

// loadWithPins loads the program over the interface's pinned maps. It discards counters of another release.
func (d Decapsulator) loadWithPins(trusted []netip.Prefix) (*bpf.DecapObjects, error) {
	objects, err := Load(trusted, string(d.hook))
	if !errors.Is(err, ebpf.ErrMapIncompatible) {
		return objects, err
	}
	if err := d.unpinCounters(); err != nil {
		return nil, err
	}
	return Load(trusted, string(d.hook))
}

// Detach detaches the program if it is attached. A balancer on the same interface keeps running.
func (d Decapsulator) Detach() error {
	wasAttached := d.hook.HasProgram(xdp.Decapsulator)
	if err := d.hook.Detach(xdp.Decapsulator); err != nil {
		return err
	}
	if !wasAttached {
		// The program may have been attached with another pin directory.
		return d.hook.CheckOwnership(d.Interface)
	}
	return d.unpinCounters()
}

func (d Decapsulator) unpinCounters() error {
	return os.RemoveAll(d.hook.PinPath(bpf.DecapMapOutcomes))
}

// ReadCounters returns the number of tunnel packets for each outcome in [bpf.DecapLabels]. The error may be
// [ErrNotAttached] or [ErrOtherRelease].
func (d Decapsulator) ReadCounters() (map[string]uint64, error) {
	counts, err := d.readPinnedCounters()
	if err != nil {
		return nil, fmt.Errorf("read the tunnel counters of %s: %w", d.Name, err)
	}
	return counts, nil
}

func (d Decapsulator) readPinnedCounters() (map[string]uint64, error) {
	if !d.hook.HasProgram(xdp.Decapsulator) {
		return nil, ErrNotAttached
	}
	counters, err := ebpf.LoadPinnedMap(d.hook.PinPath(bpf.DecapMapOutcomes), nil)
	if err != nil {
		return nil, err
	}
	defer counters.Close()
	spec, err := bpf.LoadDecap()
	if err != nil {
		return nil, err
	}
	if err := spec.Maps[bpf.DecapMapOutcomes].Compatible(counters); err != nil {
		return nil, ErrOtherRelease
	}
	return bpf.ReadDecapCounters(counters)
}
