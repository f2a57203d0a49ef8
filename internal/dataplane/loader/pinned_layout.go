//go:build linux

package loader

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/internal/dataplane/layout"
)

// A layout is the versioned format of the XDP program's pinned maps. An upgrade converts maps with an older layout into
// a draft: a directory of new maps that no program uses yet.

// selectPinnedMaps decides whether to create new maps, use the pinned maps as they are, or upgrade them in a draft.
func (l *Loader) selectPinnedMaps(ownLayout layout.Layout) error {
	pinDir := l.options.PinDir
	if err := recoverPinDir(pinDir); err != nil {
		return err
	}
	l.mapsDirName = currentDirName
	l.isFresh = !pathExists(l.pinPath(statePinName))
	if l.isFresh {
		if err := removeMapsDir(pinDir, currentDirName); err != nil {
			return err
		}
		return os.Mkdir(l.mapsDir(), 0o700)
	}

	pinnedLayout, err := readPinnedLayout(l.mapsDir())
	switch {
	case err != nil:
		return err
	case pinnedLayout.Version > ownLayout.Version:
		return fmt.Errorf("open the maps pinned in %s: %w: they have layout %d, and this lbctl supports up to %d",
			pinDir, ErrLayoutTooNew, pinnedLayout.Version, ownLayout.Version)
	case reflect.DeepEqual(pinnedLayout, ownLayout):
		return l.resumeUpgrade(ownLayout)
	}
	return l.createDraft(pinnedLayout, ownLayout)
}

// pinLayout stores description as JSON in a map of its own in dir. The kernel also has the maps' types, but shows them
// only to a process with CAP_SYS_ADMIN.
func pinLayout(dir string, description layout.Layout) error {
	encoded, err := layout.Marshal(description)
	if err != nil {
		return err
	}
	holder, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: layoutPinName, Type: ebpf.Array, KeySize: 4, ValueSize: uint32(len(encoded)), MaxEntries: 1,
		Contents: []ebpf.MapKV{{Key: uint32(0), Value: encoded}},
	})
	if err != nil {
		return fmt.Errorf("store the layout description: %w", err)
	}
	defer holder.Close()
	return holder.Pin(filepath.Join(dir, layoutPinName))
}

// readPinnedLayout returns the layout of the maps in dir, with an older release's names translated to the current.
func readPinnedLayout(dir string) (layout.Layout, error) {
	description, err := parseLayoutPin(filepath.Join(dir, layoutPinName))
	if err != nil {
		return layout.Layout{}, fmt.Errorf("open the maps pinned in %s: %w: %w", dir, ErrLayoutUnreadable, err)
	}
	return description, nil
}

func parseLayoutPin(path string) (layout.Layout, error) {
	holder, err := ebpf.LoadPinnedMap(path, nil)
	if err != nil {
		return layout.Layout{}, err
	}
	defer holder.Close()
	encoded, err := holder.LookupBytes(uint32(0))
	if err != nil {
		return layout.Layout{}, err
	}
	return layout.Parse(encoded)
}
