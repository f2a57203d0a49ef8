//go:build linux

package xdp

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// A Role identifies one of the programs that can share an interface. Its value is the name of the program's pin.
type Role string

// The roles, in the order in which they see a packet. The decapsulator passes packets to the balancer with a tail call.
// The balancer cannot be first, because its stack is too large for a program that makes tail calls.
const (
	Decapsulator Role = "decapsulator"
	Balancer     Role = "balancer"
)

// These pin names are a stored format.
const (
	hookDirPrefix = "lbctl-hook-"
	linkPinName   = "link"
	// NextProgramPin is the program array through which the decapsulator calls the balancer.
	NextProgramPin = "next_program"
)

// A Hook is the path of the directory that pins one interface's XDP link and the program of each role. Either role can
// be attached, replaced or detached without packet loss for the other.
type Hook string

// Hook returns the hook of i in pinDir. The directory is created by [Hook.Attach].
func (i Interface) Hook(pinDir string) (Hook, error) {
	// Network namespaces can share a bpffs, and interfaces in different namespaces can have the same index.
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/thread-self/ns/net", &namespace); err != nil {
		return "", fmt.Errorf("identify the network namespace: %w", err)
	}
	return Hook(filepath.Join(pinDir, fmt.Sprintf("%s%d-%d", hookDirPrefix, namespace.Ino, i.Index))), nil
}

// ListHooks returns the hooks that exist in pinDir.
func ListHooks(pinDir string) (hooks []Hook) {
	entries, _ := os.ReadDir(pinDir) // pinDir does not exist until something is pinned.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), hookDirPrefix) {
			hooks = append(hooks, Hook(filepath.Join(pinDir, entry.Name())))
		}
	}
	return hooks
}

// PinPath returns the path of the pin with the given name. The pin is removed when the last role is detached.
func (h Hook) PinPath(name string) string { return filepath.Join(string(h), name) }

func (h Hook) linkPath() string { return h.PinPath(linkPinName) }

// HasProgram reports whether a program is pinned for role.
func (h Hook) HasProgram(role Role) bool {
	_, err := os.Stat(h.PinPath(string(role)))
	return err == nil
}

func (h Hook) isEmpty() bool { return !h.HasProgram(Decapsulator) && !h.HasProgram(Balancer) }

// CheckOwnership returns [ErrForeignProgram] if iface has a program that was not attached through h.
func (h Hook) CheckOwnership(iface Interface) error {
	check := func() error { return iface.checkLinkOwnership(h.linkPath()) }
	if _, err := os.Stat(string(h)); err != nil {
		return check() // Locking would create the directory.
	}
	return h.withLock(check)
}

// Attach calls load and attaches the resulting program to iface, replacing any program that has the same role. load may
// pin maps in the hook. forceGeneric selects generic mode; during a change from native mode, a few packets bypass the
// program and reach the host.
func (h Hook) Attach(iface Interface, role Role, forceGeneric bool, load func() (*ebpf.Program, error)) error {
	attach := iface.attach
	if forceGeneric {
		attach = iface.attachGeneric
	}
	return h.withLock(func() error {
		if err := iface.checkLinkOwnership(h.linkPath()); err != nil {
			return err
		}
		program, err := load()
		if err != nil {
			return err
		}
		isNewRole := !h.HasProgram(role)
		// The pin is replaced first. Otherwise, after a crash, attaching the other role would restore the old program.
		if err := replacePin(program, h.PinPath(string(role))); err != nil {
			return err
		}
		err = h.chainPrograms(func(first *ebpf.Program) error { return attach(first, h.linkPath()) })
		if err != nil && isNewRole {
			_ = h.detachRole(role) // The attach error is the one to report.
		}
		return err
	})
}

// Detach detaches the program that has the given role, if there is one.
func (h Hook) Detach(role Role) error {
	if _, err := os.Stat(string(h)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return h.withLock(func() error { return h.detachRole(role) })
}

func (h Hook) detachRole(role Role) error {
	if err := os.RemoveAll(h.PinPath(string(role))); err != nil {
		return err
	}
	if h.isEmpty() {
		return detachLink(h.linkPath())
	}
	return h.chainPrograms(func(first *ebpf.Program) error { return updateLink(h.linkPath(), first) })
}

// chainPrograms makes the decapsulator call the pinned balancer, and calls attach with the program that runs first.
func (h Hook) chainPrograms(attach func(first *ebpf.Program) error) error {
	balancer, err := h.openProgram(Balancer)
	if err != nil {
		return err
	}
	defer balancer.Close()
	decapsulator, err := h.openProgram(Decapsulator)
	if err != nil {
		return err
	}
	defer decapsulator.Close()
	if err := h.setNextProgram(balancer); err != nil {
		return fmt.Errorf("chain the decapsulator to the balancer: %w", err)
	}
	if decapsulator != nil {
		return attach(decapsulator)
	}
	return attach(balancer)
}

// openProgram returns the pinned program that has the given role, or nil if there is none.
func (h Hook) openProgram(role Role) (*ebpf.Program, error) {
	if !h.HasProgram(role) {
		return nil, nil
	}
	path := h.PinPath(string(role))
	program, err := ebpf.LoadPinnedProgram(path, nil)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return program, nil
}

// setNextProgram stores balancer, which may be nil, in the decapsulator's program array. It does so even after the
// decapsulator is detached, because packets in flight may still use the array.
func (h Hook) setNextProgram(balancer *ebpf.Program) error {
	programArray, err := ebpf.LoadPinnedMap(h.PinPath(NextProgramPin), nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer programArray.Close()
	if balancer != nil {
		return programArray.Put(uint32(0), balancer)
	}
	if err := programArray.Delete(uint32(0)); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	return nil
}

// replacePin pins program at path, and atomically replaces any existing pin.
func replacePin(program *ebpf.Program, path string) error {
	clone, err := program.Clone() // Pinning program itself would move its existing pin.
	if err != nil {
		return err
	}
	defer clone.Close()
	draftPath := path + "-draft"
	if err := os.RemoveAll(draftPath); err != nil {
		return err
	}
	if err := clone.Pin(draftPath); err != nil {
		return err
	}
	return os.Rename(draftPath, path)
}

// withLock calls action while no other process uses the hook. It then deletes the hook if no role has a program.
func (h Hook) withLock(action func() error) error {
	lock, err := h.acquireLock()
	if err != nil {
		return fmt.Errorf("lock %s: %w", h, err)
	}
	defer lock.Close()
	actionErr := action()
	if !h.isEmpty() {
		return actionErr
	}
	detachErr := detachLink(h.linkPath())
	removeErr := os.RemoveAll(string(h))
	return errors.Join(actionErr, detachErr, removeErr)
}

// acquireLock creates and locks the hook's directory. It retries if the previous lock holder deletes the directory.
func (h Hook) acquireLock() (*os.File, error) {
	for {
		if err := os.MkdirAll(string(h), 0o700); err != nil {
			return nil, err
		}
		dir, err := os.Open(string(h))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		stillExists, err := lockDirectory(dir)
		if stillExists {
			return dir, nil
		}
		dir.Close()
		if err != nil {
			return nil, err
		}
	}
}

// lockDirectory waits for an exclusive lock on dir, and reports whether dir still exists once it has the lock.
func lockDirectory(dir *os.File) (stillExists bool, _ error) {
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return false, err
	}
	var status unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &status); err != nil {
		return false, err
	}
	return status.Nlink > 0, nil
}
