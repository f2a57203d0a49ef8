//go:build linux

package xdp

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"
)

var (
	// ErrKernelTooOld means that the running kernel lacks BPF features that the programs use.
	ErrKernelTooOld = errors.New("lbctl requires Linux 6.1 or later")
	// ErrMissingPrivileges means that the process may not load or attach XDP programs.
	ErrMissingPrivileges = errors.New("missing privileges")
	// ErrBadPinDir means that the pin directory is inaccessible or is not on a bpffs.
	ErrBadPinDir = errors.New("unusable pin directory")
)

// CheckHost returns an error unless this process can load programs and pin them in pinDir.
func CheckHost(pinDir string) error {
	if err := CheckKernel(); err != nil {
		return err
	}
	if err := CheckPrivileges(); err != nil {
		return err
	}
	return CheckBPFFS(pinDir)
}

// CheckKernel returns [ErrKernelTooOld] if the running kernel is not supported.
func CheckKernel() error {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return fmt.Errorf("read the kernel release: %w", err)
	}
	return checkKernelRelease(unix.ByteSliceToString(system.Release[:]))
}

func checkKernelRelease(release string) error {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return fmt.Errorf("parse kernel release %q: %w", release, err)
	}
	if major < 6 || major == 6 && minor < 1 {
		return fmt.Errorf("this kernel is %s, but %w; boot a newer kernel", release, ErrKernelTooOld)
	}
	return nil
}

// CheckPrivileges returns [ErrMissingPrivileges] unless this process may load and attach programs.
func CheckPrivileges() error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	hasCapability := func(capability int) bool { return sets[capability/32].Effective>>(capability%32)&1 != 0 }
	canLoad := hasCapability(unix.CAP_SYS_ADMIN) || hasCapability(unix.CAP_BPF) && hasCapability(unix.CAP_PERFMON)
	if !canLoad || !hasCapability(unix.CAP_NET_ADMIN) {
		return fmt.Errorf("%w: XDP needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN; "+
			"run this as root, for example with sudo", ErrMissingPrivileges)
	}
	return nil
}

// CheckBPFFS returns [ErrBadPinDir] unless pinDir, or its nearest existing ancestor, is on a bpffs.
func CheckBPFFS(pinDir string) error {
	var filesystem unix.Statfs_t
	path := pinDir
	err := unix.Statfs(path, &filesystem)
	for errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
		err = unix.Statfs(path, &filesystem)
	}
	if err != nil {
		return fmt.Errorf("%w %s: %w", ErrBadPinDir, pinDir, err)
	}
	if uint32(filesystem.Type) != unix.BPF_FS_MAGIC {
		return fmt.Errorf("%w %s: it is not on a bpffs; mount one with 'mount -t bpf bpf /sys/fs/bpf'",
			ErrBadPinDir, pinDir)
	}
	return nil
}
