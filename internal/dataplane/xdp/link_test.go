//go:build linux

package xdp

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// enterNewHost moves the rest of the test into a new network namespace. It also returns a path for a link's pin.
func enterNewHost(t *testing.T) (host *netlab.Host, linkPath string) {
	t.Helper()
	host = testutil.NewHost(t)
	linkPath = filepath.Join(testutil.NewBPFFS(t), "links", "1")
	runtime.LockOSThread() // The thread is never unlocked, so it exits with the test's goroutine.
	namespace, err := netns.GetFromPath(host.NamespacePath())
	testutil.Must(t, err)
	defer namespace.Close()
	original, err := netns.Get()
	testutil.Must(t, err)
	t.Cleanup(func() {
		defer original.Close()
		testutil.Must(t, netns.Set(original))
	})
	testutil.Must(t, netns.Set(namespace))
	return host, linkPath
}

// mustAddVeth creates the veth pair "eth0" and "peer", and returns eth0. An mtu of 0 selects the default.
func mustAddVeth(t *testing.T, host *netlab.Host, mtu int) Interface {
	t.Helper()
	first := netlab.Interface{Host: host, Name: "eth0"}
	second := netlab.Interface{Host: host, Name: "peer"}
	testutil.Must(t, netlab.AddVethPair(first, second, mtu))
	return mustFindInterface(t, "eth0")
}

func mustAddBridge(t *testing.T, host *netlab.Host) Interface {
	t.Helper()
	testutil.Must(t, host.Netlink.LinkAdd(&netlink.Bridge{Name: "br0"}))
	return mustFindInterface(t, "br0")
}

func mustFindInterface(t *testing.T, name string) Interface {
	t.Helper()
	iface, err := FindInterface(name)
	testutil.Must(t, err)
	return iface
}

// attachNewProgram attaches a new program and closes its handle, so that only the pinned link keeps it loaded.
func attachNewProgram(t *testing.T, iface Interface, linkPath string) (programID uint32, _ error) {
	t.Helper()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.XDP, AttachType: ebpf.AttachXDP, License: "MIT",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, int32(VerdictPass)), asm.Return()},
	})
	testutil.Must(t, err)
	defer program.Close()
	info, err := program.Info()
	testutil.Must(t, err)
	id, _ := info.ID()
	return uint32(id), iface.attach(program, linkPath)
}

func mustAttachNewProgram(t *testing.T, iface Interface, linkPath string) (programID uint32) {
	t.Helper()
	programID, err := attachNewProgram(t, iface, linkPath)
	testutil.Must(t, err)
	return programID
}

func expectProgram(t *testing.T, iface Interface, expectedMode Mode, expectedID uint32) {
	t.Helper()
	state, err := iface.getXDPState()
	if err != nil || iface.Mode() != expectedMode || state.ProgId != expectedID {
		t.Errorf("%s runs program %d in mode %s (error %v), expected program %d in mode %s",
			iface.Name, state.ProgId, iface.Mode(), err, expectedID, expectedMode)
	}
}

func TestFindInterfaceRejectsMissingAndNonEthernetInterfaces(t *testing.T) {
	enterNewHost(t)
	_, err := FindInterface("eth9")
	expectError(t, err, nil, "eth9", "ip link")
	_, err = FindInterface("lo")
	expectError(t, err, nil, "loopback", "Ethernet")
}

func TestAttachReplaceAndDetach(t *testing.T) {
	for name, testCase := range map[string]struct {
		addInterface func(*testing.T, *netlab.Host) Interface
		expectedMode Mode
	}{
		"veth": {func(t *testing.T, host *netlab.Host) Interface { return mustAddVeth(t, host, 0) }, Native},
		// At this MTU the driver rejects a program that does not support multi-buffer frames.
		"jumbo veth": {func(t *testing.T, host *netlab.Host) Interface { return mustAddVeth(t, host, 65535) }, Generic},
		"bridge":     {mustAddBridge, Generic},
	} {
		t.Run(name, func(t *testing.T) {
			host, linkPath := enterNewHost(t)
			iface := testCase.addInterface(t, host)
			for range 2 {
				testutil.Must(t, iface.checkLinkOwnership(linkPath))
				programID := mustAttachNewProgram(t, iface, linkPath)
				expectProgram(t, iface, testCase.expectedMode, programID)
			}
			for range 2 {
				testutil.Must(t, detachLink(linkPath))
				expectProgram(t, iface, Detached, 0)
			}
			if _, err := os.Stat(linkPath); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("the link's pin was not removed: stat returned %v", err)
			}
		})
	}
}

func TestForeignProgramIsNotReplaced(t *testing.T) {
	host, linkPath := enterNewHost(t)
	iface := mustAddVeth(t, host, 0)
	foreignID := mustAttachNewProgram(t, iface, linkPath+"-foreign")

	expectRejection := func() {
		t.Helper()
		expectError(t, iface.checkLinkOwnership(linkPath), ErrForeignProgram, "eth0", "another XDP program", "xdp off")
		_, err := attachNewProgram(t, iface, linkPath)
		expectError(t, err, ErrForeignProgram)
		expectProgram(t, iface, Native, foreignID)
	}
	expectRejection()
	// A link at linkPath that belongs to another interface must not be mistaken for ownership.
	mustAttachNewProgram(t, mustFindInterface(t, "peer"), linkPath)
	expectRejection()
}

func TestPinOfDeletedInterfaceIsReplaced(t *testing.T) {
	host, linkPath := enterNewHost(t)
	deleted := mustAddVeth(t, host, 0)
	mustAttachNewProgram(t, deleted, linkPath)
	testutil.Must(t, host.Netlink.LinkDel(&netlink.Device{Index: deleted.Index}))
	expectError(t, deleted.checkLinkOwnership(linkPath), nil, "eth0")
	if mode := deleted.Mode(); mode != Detached || !deleted.IsDeleted() {
		t.Errorf("a deleted interface has mode %s and IsDeleted %t, expected %s and true",
			mode, deleted.IsDeleted(), Detached)
	}

	recreated := mustAddVeth(t, host, 0)
	programID := mustAttachNewProgram(t, recreated, linkPath)
	expectProgram(t, recreated, Native, programID)
}
