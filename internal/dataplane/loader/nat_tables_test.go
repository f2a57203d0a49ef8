//go:build linux

package loader

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/testutil"
)

func mustOpenLoader(t *testing.T) *Loader {
	t.Helper()
	l, err := Open(Options{PinDir: testutil.NewBPFFS(t), MaxFlows: 1000})
	testutil.Must(t, err)
	t.Cleanup(l.Close)
	return l
}

// expectNoNATTable checks that l still runs expectedProgram without a NAT table, and can load further programs.
func expectNoNATTable(t *testing.T, l *Loader, expectedProgram *ebpf.Program) {
	t.Helper()
	if l.Program() != expectedProgram || len(l.NATTables()) != 0 {
		t.Errorf("the loader has program %v and %d NAT tables, expected %v and 0",
			l.Program(), len(l.NATTables()), expectedProgram)
	}
	if path := l.NumberedPinPath(bpf.BalancerMapConnections, 0); pathExists(path) {
		t.Errorf("%s is still pinned", path)
	}
	if _, err := l.RunProgram(&ebpf.RunOptions{Data: make([]byte, 64)}); err != nil {
		t.Errorf("the program cannot run: %v", err)
	}
	program, err := l.LoadProgram(bpf.BalancerProgExplainFlow)
	if err != nil {
		t.Fatalf("a later load failed: %v", err)
	}
	program.Close()
}

func TestFailedLoadWithNATTableChangesNothing(t *testing.T) {
	t.Parallel()
	l := mustOpenLoader(t)
	originalProgram := l.Program()
	// The load fails because this table has the wrong value size.
	table, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 100})
	testutil.Must(t, err)
	defer table.Close()

	if err := l.setNATTables([]numberedMap{{Map: table}}); err == nil {
		t.Fatal("the program was loaded with an invalid NAT table")
	}
	expectNoNATTable(t, l, originalProgram)
	testutil.Must(t, l.EnsureNATTable())
}

func TestFailedAttachWithNATTableChangesNothing(t *testing.T) {
	t.Parallel()
	l := mustOpenLoader(t)
	originalProgram := l.Program()
	testutil.Must(t, l.AttachProgram(originalProgram))
	// Attaching also detaches stale hooks, which fails for one whose link pin is a directory.
	testutil.Must(t, os.MkdirAll(filepath.Join(l.options.PinDir, "lbctl-hook-0-0", "link"), 0o700))

	if err := l.EnsureNATTable(); err == nil {
		t.Fatal("EnsureNATTable succeeded although the program could not be attached")
	}
	expectNoNATTable(t, l, originalProgram)
	testutil.Must(t, l.EnsureNATTable())
}
