//go:build linux

// Package loader loads the XDP program, pins its maps and attaches it to interfaces. It also resizes the flow and NAT
// tables, and upgrades maps that another release pinned.
//
// The pinned maps outlive the process, and every step leaves them consistent, so the daemon may be killed at any
// time. A [Loader] is not safe for concurrent use, except where a method says so.
package loader

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/layout"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
)

// The default value and the upper limit of [Options.MaxFlows].
const (
	DefaultMaxFlows = 2_000_000
	MaxFlowsLimit   = 100_000_000
)

// Options configures a [Loader].
type Options struct {
	// PinDir is the directory on a bpffs that holds the pinned maps and links.
	PinDir string
	// MaxFlows is the number of live flows for which the flow table and the NAT table are sized.
	MaxFlows int
	// Clustered makes the program report opened and closed flows, so that they can be sent to peers.
	Clustered bool
	// Interfaces lists the interfaces to which the program is attached.
	Interfaces []xdp.Interface
}

// A Loader owns the loaded programs, their maps and the lock on the pin directory.
type Loader struct {
	options Options
	dirLock *os.File
	// isFresh is true if Open found no pinned maps.
	isFresh bool
	// mapsDirName names the directory of the pinned maps. It is draftDirName while an upgrade's converted maps have not
	// yet replaced the current ones, and currentDirName otherwise.
	mapsDirName string
	// upgrade is nil unless maps with an older layout (format version) are being taken over.
	upgrade *Upgrade

	// maps holds, by name, every map except the flow and NAT tables. It does not change after Open.
	maps  map[string]*ebpf.Map
	state bpf.Mapping[bpf.State]
	// flowTables and natTables are ordered from the oldest table to the newest.
	flowTables  []numberedMap
	natTables   []numberedMap
	gracePeriod gracePeriodWaiter

	clockProgram *ebpf.Program
	// auxiliaryPrograms caches, by name, the programs that RunAuxiliary has loaded.
	auxiliaryPrograms map[string]*ebpf.Program
	// programLock guards programs against RunProgram, which other goroutines call.
	programLock sync.RWMutex
	programs    forwardingPrograms
	// variant is nil unless a variant, such as the packet capture program, runs in place of the main program.
	variant *Variant

	// isAttached is true once AttachProgram has been called.
	isAttached          bool
	firstInterfaceIndex atomic.Int32
}

// Open locks options.PinDir and loads the program over the maps that are pinned there, or over new maps if there are
// none. A program that is already attached keeps forwarding until [Loader.TakeOver].
//
// The error may match [ErrOutOfMemory], [ErrLayoutUnreadable], [ErrLayoutTooNew], [ErrLayoutIncompatible],
// [*FlowCapacityError], [xdp.ErrBadPinDir] or dirlock.ErrLocked.
func Open(options Options) (*Loader, error) {
	dirLock, err := lockPinDir(options.PinDir)
	if err != nil {
		return nil, err
	}
	l := &Loader{
		options:           options,
		dirLock:           dirLock,
		maps:              map[string]*ebpf.Map{},
		auxiliaryPrograms: map[string]*ebpf.Program{},
	}
	l.setInterfaces(options.Interfaces)
	if err := l.load(); err != nil {
		l.Abort()
		return nil, err
	}
	return l, nil
}

func (l *Loader) load() error {
	ownLayout, err := getOwnLayout()
	if err != nil {
		return err
	}
	if err := l.selectPinnedMaps(ownLayout); err != nil {
		return err
	}
	if err := l.loadObjects(ownLayout); err != nil {
		return fmt.Errorf("load the XDP program over the maps in %s: %w", l.options.PinDir, classifyMemoryError(err))
	}
	return l.checkFlowCapacity()
}

func (l *Loader) loadObjects(ownLayout layout.Layout) error {
	needsNewState := l.isFresh || l.isDraft()
	if err := l.openState(needsNewState); err != nil {
		return err
	}
	if err := l.openFlowTables(); err != nil {
		return err
	}
	if err := l.openNATTables(); err != nil {
		return err
	}
	if err := l.loadMainProgram(); err != nil {
		return err
	}
	if err := l.startUpgrade(); err != nil {
		return err
	}
	// The first call of ReadClock sets the clock's epoch.
	if _, err := l.ReadClock(); err != nil {
		return err
	}
	if !needsNewState {
		return nil
	}
	if err := pinLayout(l.mapsDir(), ownLayout); err != nil {
		return err
	}
	// The state map is pinned last, because its pin marks the directory as complete.
	return l.maps[stateSection].Pin(l.pinPath(statePinName))
}

// openState opens the pinned state map, or creates one, and maps it into memory.
func (l *Loader) openState(create bool) error {
	var stateMap *ebpf.Map
	var err error
	if create {
		stateMap, err = createStateMap()
	} else {
		stateMap, err = ebpf.LoadPinnedMap(l.pinPath(statePinName), nil)
	}
	if err != nil {
		return fmt.Errorf("open the state map: %w", err)
	}
	l.maps[stateSection] = stateMap
	l.state, err = bpf.MapValues[bpf.State](stateMap, 0, 1)
	if err != nil || !l.isFresh {
		return err
	}

	var jiffy unix.Timespec // The coarse clock's resolution is one jiffy.
	if err := unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &jiffy); err != nil {
		return fmt.Errorf("read the kernel's timer resolution: %w", err)
	}
	settings := &l.State().Settings
	settings.ClockScale = uint64(jiffy.Nano()) << 32 / 1e9
	return binary.Read(rand.Reader, binary.LittleEndian, &settings.HashSecret)
}

func createStateMap() (*ebpf.Map, error) {
	spec, err := NewMapSpec(stateSection)
	if err != nil {
		return nil, err
	}
	spec.Name = statePinName
	spec.Contents = nil
	spec.Flags = unix.BPF_F_MMAPABLE
	return ebpf.NewMap(spec)
}

// Close releases the process's handles and the directory lock. The pinned program keeps forwarding.
func (l *Loader) Close() {
	l.state.Close()
	l.programs.close()
	l.clockProgram.Close()
	l.closeAuxiliaryPrograms()
	l.gracePeriod.close()
	closeMaps(maps.Values(l.maps))
	for _, table := range slices.Concat(l.flowTables, l.natTables) {
		table.Close()
	}
	if l.upgrade != nil {
		l.upgrade.close()
	}
	if l.isDraft() {
		_ = os.RemoveAll(l.mapsDir()) // The next Open removes whatever remains.
	}
	l.dirLock.Close()
}

// Abort closes the loader after a failed start. It also removes the pins if Open created them.
func (l *Loader) Abort() {
	if l.isFresh {
		_ = removePins(l.options.PinDir) // The caller reports the error that caused the abort.
	}
	l.Close()
}

// Options returns the options that were passed to Open, with the current interfaces.
func (l *Loader) Options() Options { return l.options }

// IsFresh reports whether Open created new maps because it found no pinned ones.
func (l *Loader) IsFresh() bool { return l.isFresh }

// State returns the program's global state in mapped kernel memory. The pointer is valid until Close.
func (l *Loader) State() *bpf.State { return &l.state.Values[0] }

// Map returns the map with the given bpf.BalancerMap name, which is valid until Close. The flow and NAT tables are
// available through [Loader.FlowTable] and [Loader.NATTables] instead.
func (l *Loader) Map(name string) *ebpf.Map { return l.maps[name] }

// NewSweep returns a sweep over the flow table and the NAT tables that deletes the entries for which keep is false.
func (l *Loader) NewSweep(keep func(flowtable.Entry) bool) *flowtable.Sweep {
	return flowtable.NewSweep(l.FlowTable(), keep, l.NATTables()...)
}

// ReadClock returns the program's time, in seconds since the maps were created. It is safe for concurrent use.
func (l *Loader) ReadClock() (uint32, error) {
	// The program ignores the frame, but a test run requires one.
	now, err := l.clockProgram.Run(&ebpf.RunOptions{Data: make([]byte, 64)})
	if err != nil {
		return 0, fmt.Errorf("read the XDP program's clock: %w", err)
	}
	return now, nil
}

// ReadDropCounters returns the number of dropped packets by drop reason.
func (l *Loader) ReadDropCounters() (map[string]uint64, error) {
	return bpf.ReadDropCounters(l.maps[bpf.BalancerMapDrops])
}

// ReadHandledCounters returns the number of packets that were answered, translated or punted, by kind.
func (l *Loader) ReadHandledCounters() (map[string]uint64, error) {
	return bpf.ReadHandledCounters(l.maps[bpf.BalancerMapHandled])
}
