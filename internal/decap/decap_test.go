//go:build linux

package decap_test

import (
	"errors"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/decap"
	"github.com/lbctl/lbctl/internal/testutil"
)

// mustNewDecapsulator returns a new Decapsulator for eth0, as each run of `lbctl decap` does.
func (b *backendHost) mustNewDecapsulator(pinDir string) (decapsulator decap.Decapsulator) {
	b.t.Helper()
	testutil.Must(b.t, b.RunInNamespace(func() (err error) {
		decapsulator, err = decap.New(pinDir, "eth0")
		return err
	}))
	return decapsulator
}

// mustGetAttachedProgramID returns the id of the XDP program on eth0, or 0 if there is none.
func (b *backendHost) mustGetAttachedProgramID() ebpf.ProgramID {
	b.t.Helper()
	link, err := b.getInterface("eth0").Link()
	testutil.Must(b.t, err)
	return ebpf.ProgramID(link.Attrs().Xdp.ProgId)
}

// mustAttach attaches a program to eth0, and makes runProgram use it.
func (b *backendHost) mustAttach(pinDir string, trusted ...netip.Prefix) {
	b.t.Helper()
	decapsulator := b.mustNewDecapsulator(pinDir)
	testutil.Must(b.t, b.RunInNamespace(func() error { return decapsulator.Attach(trusted) }))
	program, err := ebpf.NewProgramFromID(b.mustGetAttachedProgramID())
	testutil.Must(b.t, err)
	b.t.Cleanup(func() { program.Close() })
	b.program = program
	b.readCounters = decapsulator.ReadCounters
}

func expectNoPins(t *testing.T, pinDir string) {
	t.Helper()
	entries, err := os.ReadDir(pinDir)
	testutil.Must(t, err)
	for _, entry := range entries {
		// The kernel creates maps.debug and progs.debug in a new bpffs.
		if !strings.HasSuffix(entry.Name(), ".debug") {
			t.Errorf("%s is still pinned", entry.Name())
		}
	}
}

func TestAttachReplacesPrefixesAndKeepsCounters(t *testing.T) {
	t.Parallel()
	b := newBackendHost(t)
	pinDir := testutil.NewBPFFS(t)
	overIPv4 := newTunnelPacket(false, ipv4, ipv4)
	overIPv6 := newTunnelPacket(false, ipv4, ipv6)

	b.mustAttach(pinDir, trustedIPv4)
	b.expectDecapsulated(overIPv4)
	b.expectUnchanged(overIPv6.buildFrame(), outcomeUntrustedSource)

	b.mustAttach(pinDir, trustedIPv6)
	b.expectDecapsulated(overIPv6)
	b.expectUnchanged(overIPv4.buildFrame(), outcomeUntrustedSource)

	counts, err := b.mustNewDecapsulator(pinDir).ReadCounters()
	testutil.Must(t, err)
	if counts[outcomeDecapsulated] != 2 || counts[outcomeUntrustedSource] != 2 {
		t.Errorf("counters = %v, expected 2 each of %s and %s", counts, outcomeDecapsulated, outcomeUntrustedSource)
	}
}

func TestDetachAffectsOnlyItsOwnNamespace(t *testing.T) {
	t.Parallel()
	b := newBackendHost(t)
	otherHost := newBackendHost(t)
	pinDir := testutil.NewBPFFS(t)
	b.mustAttach(pinDir, trustedPrefixes...)
	otherHost.mustAttach(pinDir, trustedPrefixes...)

	for range 2 { // Detach is idempotent.
		testutil.Must(t, b.mustNewDecapsulator(pinDir).Detach())
	}
	if id := b.mustGetAttachedProgramID(); id != 0 {
		t.Errorf("program %d is still attached", id)
	}
	if _, err := b.readCounters(); !errors.Is(err, decap.ErrNotAttached) {
		t.Errorf("ReadCounters error = %v, expected %v", err, decap.ErrNotAttached)
	}

	otherHost.expectDecapsulated(newTunnelPacket(false, ipv4, ipv4))
	if otherHost.mustGetAttachedProgramID() == 0 {
		t.Error("the program of the other host was detached")
	}
	testutil.Must(t, otherHost.mustNewDecapsulator(pinDir).Detach())
	expectNoPins(t, pinDir)
}

func TestForeignProgramStaysAttached(t *testing.T) {
	t.Parallel()
	b := newBackendHost(t)
	pinDir := testutil.NewBPFFS(t)
	testutil.Must(t, b.getInterface("eth0").AttachPassProgram())
	foreignID := b.mustGetAttachedProgramID()
	decapsulator := b.mustNewDecapsulator(pinDir)

	err := b.RunInNamespace(func() error { return decapsulator.Attach(trustedPrefixes) })
	if !errors.Is(err, xdp.ErrForeignProgram) {
		t.Errorf("Attach error = %v, expected %v", err, xdp.ErrForeignProgram)
	}
	expectNoPins(t, pinDir)

	testutil.Must(t, decapsulator.Detach())
	if id := b.mustGetAttachedProgramID(); id != foreignID {
		t.Errorf("attached program = %d, expected %d", id, foreignID)
	}
}
