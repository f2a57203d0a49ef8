//go:build linux

package xdp

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// ErrForeignProgram means that an interface runs an XDP program that was not attached through this pin directory.
var ErrForeignProgram = errors.New("already has another XDP program")

// checkLinkOwnership returns [ErrForeignProgram] if i has a program other than that of the link pinned at linkPath.
func (i Interface) checkLinkOwnership(linkPath string) error {
	ownLink, err := i.openOwnLink(linkPath)
	if ownLink != nil {
		ownLink.Close()
	}
	return err
}

// openOwnLink returns the link pinned at linkPath if i runs its program, and nil if i has no program.
func (i Interface) openOwnLink(linkPath string) (link.Link, error) {
	state, err := i.getXDPState()
	if err != nil || !state.Attached {
		return nil, err
	}
	if pinned, err := link.LoadPinnedLink(linkPath, nil); err == nil {
		if info, err := pinned.Info(); err == nil && uint32(info.Program) == state.ProgId {
			return pinned, nil
		}
		pinned.Close()
	}
	return nil, fmt.Errorf("interface %s %w (id %d); stop the process that attached it, "+
		"or if ip attached it, run 'ip link set dev %s xdp off'", i.Name, ErrForeignProgram, state.ProgId, i.Name)
}

// attach attaches program to i, in native mode if the driver supports it, and pins the link at linkPath. If that link
// exists, it replaces the link's program without packet loss.
func (i Interface) attach(program *ebpf.Program, linkPath string) error {
	return i.attachInModes(program, linkPath, link.XDPDriverMode, link.XDPGenericMode)
}

// attachGeneric is like attach, but always uses generic mode.
func (i Interface) attachGeneric(program *ebpf.Program, linkPath string) error {
	if i.Mode() == Native {
		if err := detachLink(linkPath); err != nil {
			return err
		}
	}
	return i.attachInModes(program, linkPath, link.XDPGenericMode)
}

func (i Interface) attachInModes(program *ebpf.Program, linkPath string, modes ...link.XDPAttachFlags) error {
	ownLink, err := i.openOwnLink(linkPath)
	if err != nil {
		return err
	}
	if ownLink != nil {
		defer ownLink.Close()
		err = ownLink.Update(program)
	} else {
		err = i.createLink(program, linkPath, modes)
	}
	if err != nil {
		return fmt.Errorf("attach to %s: %w", i.Name, err)
	}
	return nil
}

// createLink attaches program in the first of the given modes that succeeds, and pins the link at linkPath.
func (i Interface) createLink(program *ebpf.Program, linkPath string, modes []link.XDPAttachFlags) error {
	// A deleted interface with the same index may have left its pin.
	if err := detachLink(linkPath); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(linkPath), 0o700); err != nil {
		return err
	}
	var attachErr error
	for _, mode := range modes {
		created, err := link.AttachXDP(link.XDPOptions{Program: program, Interface: i.Index, Flags: mode})
		if err == nil {
			defer created.Close()
			return created.Pin(linkPath)
		}
		attachErr = err
	}
	return attachErr
}

// updateLink replaces the program of the link pinned at linkPath. It does nothing if the interface has been deleted.
func updateLink(linkPath string, program *ebpf.Program) error {
	pinned, err := link.LoadPinnedLink(linkPath, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer pinned.Close()
	if err := pinned.Update(program); !errors.Is(err, unix.ENOLINK) {
		return err
	}
	return nil
}

// detachLink detaches and unpins the link at linkPath, if there is one.
func detachLink(linkPath string) error {
	pinned, err := link.LoadPinnedLink(linkPath, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("detach %s: %w", linkPath, err)
	}
	defer pinned.Close()
	// The kernel releases an unpinned link asynchronously, so unpinning alone would leave the program running briefly.
	if err := pinned.Detach(); err != nil && !errors.Is(err, unix.ENOLINK) {
		return fmt.Errorf("detach %s: %w", linkPath, err)
	}
	return pinned.Unpin()
}
