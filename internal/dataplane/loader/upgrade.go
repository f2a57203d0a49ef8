//go:build linux

package loader

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/layout"
)

// A layout is the versioned format of the XDP program's pinned maps.
// The draft is a directory of converted maps that no program uses yet. A page is a BPF map that holds the slots (hash
// buckets), backend records and counters of several services.

// An Upgrade takes over maps that have an older layout. It has three steps:
//
//  1. Open converts the previous maps into a draft, in which the daemon then installs the services. A start
//     that fails here has not modified the previous maps.
//  2. TakeOver makes the draft the current maps and swaps the program.
//  3. TakeOver merges what the previous program wrote in the meantime, and deletes the previous maps.
//
// The loader converts the state and the counter maps. Package servicemap converts the pages, using these methods.
type Upgrade struct {
	plan upgradePlan
	// previousDir holds the previous maps until the draft is committed.
	previousDir   string
	isResumed     bool
	previousState bpf.Mapping[byte]
	counterMaps   []*counterMapMerger
}

// Upgrade returns the upgrade that is in progress, or nil.
func (l *Loader) Upgrade() *Upgrade { return l.upgrade }

// IsResumed reports whether an earlier daemon converted the maps and committed the draft, but died before step 3.
func (u *Upgrade) IsResumed() bool { return u.isResumed }

// OpenPreviousPages opens the previous program's pages and returns them by index. It must be called before TakeOver.
func (u *Upgrade) OpenPreviousPages() (map[int]*ebpf.Map, error) {
	return openNumberedMaps(u.previousDir, bpf.BalancerMapPages)
}

// ReadPreviousState returns a copy of the previous program's state, converted to the current layout.
func (u *Upgrade) ReadPreviousState() *bpf.State {
	converted := make([]bpf.State, 1)
	u.plan.converters[layout.StateRecord](bpf.AsBytes(converted), u.previousState.Values)
	return &converted[0]
}

// ConvertPage converts the backends and slots in source, a page of the previous program, and writes them to target.
func (u *Upgrade) ConvertPage(target, source []byte) {
	u.plan.converters[layout.PageRecord](target, source)
}

// PreviousPageSizes returns the offset of the counters in a previous page, and the size of one CPU's counters, both in
// bytes.
func (u *Upgrade) PreviousPageSizes() (countersOffset, countersSize int) {
	return u.plan.from.Records[layout.PageRecord].Size, u.plan.from.Records[layout.CountersRecord].Size
}

// NewPageCounterDelta returns a tracker for the counters of one previous page.
func (u *Upgrade) NewPageCounterDelta() *CounterDelta {
	return newCounterDelta(u.plan.converters[layout.CountersRecord], u.plan.to.Records[layout.CountersRecord].Size)
}

// openUpgrade plans the upgrade of the maps in previousDir and opens them.
func openUpgrade(previousDir string, from, to layout.Layout) (*Upgrade, error) {
	plan, err := planUpgrade(from, to)
	if err != nil {
		return nil, err
	}
	u := &Upgrade{plan: plan, previousDir: previousDir}
	if err := u.openPreviousMaps(); err != nil {
		u.close()
		return nil, err
	}
	return u, nil
}

func (u *Upgrade) openPreviousMaps() error {
	stateMap, err := ebpf.LoadPinnedMap(filepath.Join(u.previousDir, statePinName), nil)
	if err != nil {
		return err
	}
	defer stateMap.Close()
	u.previousState, err = bpf.MapValues[byte](stateMap, 0, int(stateMap.ValueSize()))
	if err != nil {
		return err
	}
	for _, name := range layout.FixedMaps {
		if u.plan.converters[name] == nil || u.plan.isUnchanged(name) {
			continue
		}
		merger, err := openCounterMapMerger(u.plan, u.previousDir, name)
		if err != nil {
			return err
		}
		u.counterMaps = append(u.counterMaps, merger)
	}
	return nil
}

func (u *Upgrade) close() {
	u.previousState.Close()
	for _, merger := range u.counterMaps {
		merger.source.Close()
	}
}

// createDraft starts an upgrade of the current maps. It pins in the draft the maps that need no conversion.
func (l *Loader) createDraft(from, to layout.Layout) error {
	currentDir := l.mapsDir()
	upgrade, err := openUpgrade(currentDir, from, to)
	if err != nil {
		return fmt.Errorf("upgrade the maps pinned in %s from layout %d to %d: %w: %w",
			l.options.PinDir, from.Version, to.Version, ErrLayoutIncompatible, err)
	}
	l.upgrade = upgrade
	l.mapsDirName = draftDirName
	if err := os.Mkdir(l.mapsDir(), 0o700); err != nil {
		return err
	}
	pins, err := os.ReadDir(currentDir)
	if err != nil {
		return err
	}
	for _, pin := range pins {
		if !upgrade.plan.canSharePin(pin.Name()) {
			continue
		}
		if err := copyPin(filepath.Join(currentDir, pin.Name()), l.pinPath(pin.Name())); err != nil {
			return err
		}
	}
	return nil
}

func copyPin(sourcePath, targetPath string) error {
	handle, err := ebpf.LoadPinnedMap(sourcePath, nil)
	if err != nil {
		return fmt.Errorf("open %s: %w", sourcePath, err)
	}
	defer handle.Close()
	return addPin(handle, targetPath)
}

// resumeUpgrade continues an upgrade that an earlier daemon committed but did not finish, if there is one.
func (l *Loader) resumeUpgrade(ownLayout layout.Layout) error {
	previousDir := filepath.Join(l.options.PinDir, previousDirName)
	if !pathExists(previousDir) {
		return nil
	}
	previousLayout, err := readPinnedLayout(previousDir)
	if err != nil {
		return err
	}
	l.upgrade, err = openUpgrade(previousDir, previousLayout, ownLayout)
	if err != nil {
		return fmt.Errorf("resume the upgrade of the maps in %s: %w", previousDir, err)
	}
	l.upgrade.isResumed = true
	return nil
}

// startUpgrade fills the draft's state and counter maps. For a resumed upgrade they are filled already, so it only
// records the previous counters' values as the baseline for later merges.
func (l *Loader) startUpgrade() error {
	u := l.upgrade
	if u == nil {
		return nil
	}
	if u.isResumed {
		return l.visitCounterMaps((*counterMapMerger).resetBaseline)
	}
	u.plan.converters[layout.StateRecord](bpf.AsBytes(l.state.Values), u.previousState.Values)
	return l.visitCounterMaps((*counterMapMerger).merge)
}

func (l *Loader) visitCounterMaps(visit func(merger *counterMapMerger, target *ebpf.Map) error) error {
	for _, merger := range l.upgrade.counterMaps {
		if err := visit(merger, l.maps[merger.name]); err != nil {
			return fmt.Errorf("upgrade the counters in map %s: %w", merger.name, err)
		}
	}
	return nil
}

// mergePreviousMaps copies what the previous program has written since the last merge.
func (l *Loader) mergePreviousMaps(mergePages func() error) error {
	if l.upgrade == nil {
		return nil
	}
	if err := mergePages(); err != nil {
		return err
	}
	return l.visitCounterMaps((*counterMapMerger).merge)
}

// commitDraft makes the draft the current maps. From then on the previous release rejects the pin directory, because
// its layout is too new.
func (l *Loader) commitDraft() error {
	if !l.isDraft() {
		return nil
	}
	if err := promoteDraft(l.options.PinDir); err != nil {
		return err
	}
	l.mapsDirName = currentDirName
	return nil
}

// finishUpgrade deletes the previous maps. Their program must no longer be running.
func (l *Loader) finishUpgrade() error {
	if l.upgrade == nil {
		return nil
	}
	plan := l.upgrade.plan
	slog.Info("upgraded the pinned maps", "from_layout", plan.from.Version, "to_layout", plan.to.Version)
	l.upgrade.close()
	l.upgrade = nil
	return removeMapsDir(l.options.PinDir, previousDirName)
}
