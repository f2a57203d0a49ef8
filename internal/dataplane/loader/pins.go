//go:build linux

package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/dirlock"
)

// These are the balancer's names in a pin directory, which other tools may share. They are a stored format: other
// releases look for the same names.
const (
	// currentDirName holds the maps that are in use.
	currentDirName = "lbctl-maps"
	// draftDirName holds maps that no program uses: those of an uncommitted upgrade, or those being deleted.
	draftDirName = "lbctl-maps-draft"
	// previousDirName holds the maps of an older release,
	// which an upgrade has converted and whose program may still be running.
	previousDirName = "lbctl-maps-former"

	// statePinName replaces the section name ".bss", because a bpffs does not allow dots in names.
	statePinName  = "state"
	layoutPinName = "layout"
)

func (l *Loader) isDraft() bool { return l.mapsDirName == draftDirName }

func (l *Loader) mapsDir() string { return filepath.Join(l.options.PinDir, l.mapsDirName) }

func (l *Loader) pinPath(name string) string { return filepath.Join(l.mapsDir(), name) }

func pathExists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func lockPinDir(pinDir string) (*os.File, error) {
	if err := xdp.CheckHost(pinDir); err != nil {
		return nil, err
	}
	lock, err := dirlock.Acquire(pinDir)
	if err != nil {
		return nil, fmt.Errorf("pin directory: %w", err)
	}
	return lock, nil
}

// Unload detaches the balancer that is pinned in pinDir and frees its maps. It reports whether there was one.
func Unload(pinDir string) (bool, error) {
	if !pathExists(filepath.Join(pinDir, currentDirName)) && !pathExists(filepath.Join(pinDir, previousDirName)) {
		return false, nil
	}
	lock, err := lockPinDir(pinDir)
	if err != nil {
		return false, err
	}
	defer lock.Close()
	return true, removePins(pinDir)
}

func removePins(pinDir string) error {
	if err := detachAllExcept(pinDir, nil); err != nil {
		return err
	}
	for _, name := range []string{previousDirName, currentDirName} {
		if err := removeMapsDir(pinDir, name); err != nil {
			return err
		}
	}
	_ = unix.Rmdir(pinDir) // This fails if pinDir is a mount point or holds other pins, such as the decapsulator's.
	return nil
}

// removeMapsDir removes the draft directory, if any, and the named directory of maps. A crash leaves that directory
// complete or absent.
func removeMapsDir(pinDir, name string) error {
	draftDir := filepath.Join(pinDir, draftDirName)
	if err := os.RemoveAll(draftDir); err != nil {
		return err
	}
	dir := filepath.Join(pinDir, name)
	if !pathExists(dir) {
		return nil
	}
	if err := os.Rename(dir, draftDir); err != nil {
		return err
	}
	return os.RemoveAll(draftDir)
}

// promoteDraft renames the current maps to the previous maps, and the draft to the current maps.
func promoteDraft(pinDir string) error {
	currentDir := filepath.Join(pinDir, currentDirName)
	previousDir := filepath.Join(pinDir, previousDirName)
	// An interrupted upgrade may have left previous maps. Removing the state pin first marks them as invalid.
	for _, path := range []string{filepath.Join(previousDir, statePinName), previousDir} {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	if err := os.Rename(currentDir, previousDir); err != nil {
		return err
	}
	return os.Rename(filepath.Join(pinDir, draftDirName), currentDir)
}

// recoverPinDir rolls back an interrupted promoteDraft and removes any draft.
func recoverPinDir(pinDir string) error {
	currentDir := filepath.Join(pinDir, currentDirName)
	previousDir := filepath.Join(pinDir, previousDirName)
	if !pathExists(filepath.Join(previousDir, statePinName)) {
		return removeMapsDir(pinDir, previousDirName)
	}
	if !pathExists(currentDir) {
		if err := os.Rename(previousDir, currentDir); err != nil {
			return err
		}
	}
	return os.RemoveAll(filepath.Join(pinDir, draftDirName))
}

// addPin pins handle at path. Unlike [ebpf.Map.Pin], it does not move an existing pin.
func addPin(handle *ebpf.Map, path string) error {
	clone, err := handle.Clone()
	if err != nil {
		return err
	}
	defer clone.Close()
	return clone.Pin(path)
}

// A numberedMap is one of a series of maps that are pinned as NAME-NUMBER, such as the flow tables.
type numberedMap struct {
	*ebpf.Map
	number int
}

// NumberedPinPath returns the path at which the map with the given number in the named series is pinned. The path
// changes when an upgrade is committed.
func (l *Loader) NumberedPinPath(name string, number int) string {
	return l.pinPath(name + "-" + strconv.Itoa(number))
}

// OpenNumberedMaps opens the pinned maps of the named series and returns them by number. The caller closes them.
func (l *Loader) OpenNumberedMaps(name string) (map[int]*ebpf.Map, error) {
	return openNumberedMaps(l.mapsDir(), name)
}

func parsePinNumber(pinName, seriesName string) (int, bool) {
	suffix, hasPrefix := strings.CutPrefix(pinName, seriesName+"-")
	number, err := strconv.Atoi(suffix)
	return number, hasPrefix && err == nil
}

func openNumberedMaps(dir, name string) (map[int]*ebpf.Map, error) {
	pins, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	opened := map[int]*ebpf.Map{}
	for _, pin := range pins {
		number, ok := parsePinNumber(pin.Name(), name)
		if !ok {
			continue
		}
		path := filepath.Join(dir, pin.Name())
		handle, err := ebpf.LoadPinnedMap(path, nil)
		if err != nil {
			closeMaps(maps.Values(opened))
			return nil, fmt.Errorf("open %s: %w", path, err)
		}
		opened[number] = handle
	}
	return opened, nil
}

// openTables opens the pinned maps of the named series and returns them from the oldest to the newest.
func (l *Loader) openTables(name string) ([]numberedMap, error) {
	byNumber, err := l.OpenNumberedMaps(name)
	if err != nil {
		return nil, err
	}
	var tables []numberedMap
	for _, number := range slices.Sorted(maps.Keys(byNumber)) {
		tables = append(tables, numberedMap{Map: byNumber[number], number: number})
	}
	return tables, nil
}

// createTable creates an unpinned table that is numbered to follow the existing tables of the named series.
func createTable(name string, bucketCount uint32, existing []numberedMap) (numberedMap, error) {
	spec, err := NewMapSpec(name)
	if err != nil {
		return numberedMap{}, err
	}
	spec.MaxEntries = max(bucketCount, 1)
	var table numberedMap
	if len(existing) > 0 {
		table.number = existing[len(existing)-1].number + 1
	}
	table.Map, err = ebpf.NewMap(spec)
	return table, err
}
