package netlab

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// An FS is a detached mount, which has no mount point. The kernel frees it and its files when it is closed or this
// process exits.
type FS struct {
	// Path is the root directory. Other processes of the same user can open it too.
	Path string

	mount *os.File
}

// NewBPFFS returns an empty bpffs, for BPF pins.
func NewBPFFS() (*FS, error) { return newFS("bpf") }

// NewTmpFS returns an empty tmpfs.
func NewTmpFS() (*FS, error) { return newFS("tmpfs") }

func newFS(fsType string) (*FS, error) {
	config, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open a %s file system: %w", fsType, err)
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, fmt.Errorf("create a %s file system: %w", fsType, err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("mount a %s file system: %w", fsType, err)
	}
	return &FS{getDescriptorPath(mount), os.NewFile(uintptr(mount), fsType)}, nil
}

// Close discards the file system.
func (fs *FS) Close() error { return fs.mount.Close() }
