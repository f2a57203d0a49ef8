//go:build linux

package xdp

import (
	"errors"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/testutil"
)

// expectError fails the test unless err is non-nil, matches expectedErr, and has a message that contains every
// substring. A nil expectedErr matches any error.
func expectError(t *testing.T, err, expectedErr error, substrings ...string) {
	t.Helper()
	if err == nil || expectedErr != nil && !errors.Is(err, expectedErr) {
		t.Fatalf("got error %v, expected one of kind %v that contains %q", err, expectedErr, substrings)
	}
	for _, substring := range substrings {
		if !strings.Contains(err.Error(), substring) {
			t.Errorf("error %q does not contain %q", err, substring)
		}
	}
}

func TestCheckKernelReleaseRequiresLinux61(t *testing.T) {
	for _, release := range []string{"6.1", "6.1.0-37-cloud-amd64", "6.10.3", "6.12-rc1", "7.0.0", "10.0.1+"} {
		testutil.Must(t, checkKernelRelease(release))
	}
	for _, release := range []string{"6.0.19", "5.15.0-91-generic", "4.18.0-553.el8_10.x86_64"} {
		expectError(t, checkKernelRelease(release), ErrKernelTooOld, release, "6.1 or later")
	}
	expectError(t, checkKernelRelease("custom"), nil, "custom")
}

func TestCheckHostRequiresPinDirOnBPFFS(t *testing.T) {
	bpffs := testutil.NewBPFFS(t)
	testutil.Must(t, CheckHost(bpffs))
	testutil.Must(t, CheckHost(filepath.Join(bpffs, "does", "not", "exist")))

	ordinaryDir := t.TempDir()
	for _, pinDir := range []string{ordinaryDir, filepath.Join(ordinaryDir, "lbctl"), "relative"} {
		expectError(t, CheckHost(pinDir), ErrBadPinDir, pinDir, "not on a bpffs", "mount -t bpf")
	}
	expectError(t, CheckHost("/dev/null/lbctl"), ErrBadPinDir, "not a directory")
}

// runWithCapabilities calls action on a thread whose effective capabilities are the given bit mask.
func runWithCapabilities(t *testing.T, capabilities uint64, action func() error) error {
	t.Helper()
	runtime.LockOSThread() // Capabilities belong to a thread.
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var original [2]unix.CapUserData
	testutil.Must(t, unix.Capget(&header, &original[0]))
	reduced := original
	reduced[0].Effective = uint32(capabilities)
	reduced[1].Effective = uint32(capabilities >> 32)
	testutil.Must(t, unix.Capset(&header, &reduced[0]))
	err := action()
	testutil.Must(t, unix.Capset(&header, &original[0]))
	runtime.UnlockOSThread()
	return err
}

func TestCheckHostNamesMissingPrivileges(t *testing.T) {
	const (
		sysAdmin = 1 << unix.CAP_SYS_ADMIN
		netAdmin = 1 << unix.CAP_NET_ADMIN
		bpf      = 1 << unix.CAP_BPF
		perfmon  = 1 << unix.CAP_PERFMON
	)
	bpffs := testutil.NewBPFFS(t)
	for name, testCase := range map[string]struct {
		capabilities uint64
		isSufficient bool
	}{
		"minimal set":  {netAdmin | bpf | perfmon, true},
		"sys_admin":    {netAdmin | sysAdmin, true},
		"none":         {0, false},
		"no net_admin": {sysAdmin | bpf | perfmon, false},
		"no bpf":       {netAdmin | perfmon, false},
		"no perfmon":   {netAdmin | bpf, false},
	} {
		t.Run(name, func(t *testing.T) {
			err := runWithCapabilities(t, testCase.capabilities, func() error { return CheckHost(bpffs) })
			if testCase.isSufficient {
				testutil.Must(t, err)
			} else {
				expectError(t, err, ErrMissingPrivileges, "CAP_BPF", "sudo")
			}
		})
	}
}
