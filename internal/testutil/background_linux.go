package testutil

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
)

// StartBackground runs cmd until the test ends, and logs its output if the test failed. If cmd.Stdout is already set,
// only standard error is captured.
func StartBackground(t testing.TB, cmd *netlab.Cmd) {
	t.Helper()
	var output bytes.Buffer
	cmd.Stderr = &output
	if cmd.Stdout == nil {
		cmd.Stdout = &output
	}
	Must(t, cmd.Start())
	t.Cleanup(func() {
		// SIGTERM comes first, so that a program such as FRR can remove its files.
		_ = cmd.Process.Signal(syscall.SIGTERM)
		killTimer := time.AfterFunc(netlab.DefaultTimeout, func() { _ = cmd.Process.Kill() })
		_ = cmd.Wait()
		killTimer.Stop()
		if t.Failed() {
			t.Logf("output of %s:\n%s", filepath.Base(cmd.Path), &output)
		}
	})
}

// newSocketDir returns a temporary directory with a short path. The path of t.TempDir can exceed the 107 bytes that a
// Unix socket address allows.
func newSocketDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "lbctl")
	Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
