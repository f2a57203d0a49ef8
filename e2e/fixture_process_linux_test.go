package e2e

import (
	"bytes"
	"regexp"
	"sync"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A syncBuffer collects the output of a process. It is safe to read while the process writes.
type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// A runningCommand is an lbctl command that runs in the background. It is killed when the test ends.
type runningCommand struct {
	*netlab.Cmd
	t              testing.TB
	stdout, stderr syncBuffer
	// exited is closed when the process has exited and its output is complete.
	exited chan struct{}
}

func startCommand(t testing.TB, cmd *netlab.Cmd) *runningCommand {
	t.Helper()
	running := &runningCommand{Cmd: cmd, t: t, exited: make(chan struct{})}
	cmd.Stdout = &running.stdout
	cmd.Stderr = &running.stderr
	testutil.Must(t, cmd.Start())
	go func() {
		defer close(running.exited)
		_ = cmd.Wait() // Callers read the exit status from ProcessState.
	}()
	t.Cleanup(running.kill)
	return running
}

// kill sends SIGKILL and waits for the process to exit.
func (c *runningCommand) kill() {
	_ = c.Process.Kill() // Kill fails only if the process has already exited.
	<-c.exited
}

func (c *runningCommand) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

// waitForExit returns the exit status, which is -1 if a signal ended the process.
func (c *runningCommand) waitForExit() int {
	c.t.Helper()
	testutil.WaitUntil(c.t, c.String()+" to exit", c.hasExited)
	return c.ProcessState.ExitCode()
}

// expectExit waits for the process to exit. It expects the given status, and a standard error that matches
// every one of stderrPatterns.
func (c *runningCommand) expectExit(expectedStatus int, stderrPatterns ...string) {
	c.t.Helper()
	if status := c.waitForExit(); status != expectedStatus {
		c.t.Errorf("lbctl %v: exit status %d, expected %d; stderr:\n%s", c.Args[1:], status, expectedStatus, &c.stderr)
	}
	expectMatch(c.t, c.stderr.String(), stderrPatterns...)
}

// waitForOutput waits until stream, which is &c.stdout or &c.stderr, matches pattern.
func (c *runningCommand) waitForOutput(stream *syncBuffer, pattern string) {
	c.t.Helper()
	expression := regexp.MustCompile(pattern)
	testutil.WaitUntil(c.t, "output that matches "+pattern, func() bool {
		hadExited := c.hasExited()
		isMatch := expression.MatchString(stream.String())
		if hadExited && !isMatch {
			c.t.Fatalf("lbctl %v exited without printing %q:\n%s%s", c.Args[1:], pattern, &c.stdout, &c.stderr)
		}
		return isMatch
	})
}

// expectFailure runs cmd. It expects the given exit status, an empty standard output, and an error message that
// matches every pattern. Most callers pass one pattern for the cause and one for the remedy.
func expectFailure(t testing.TB, cmd *netlab.Cmd, expectedStatus int, patterns ...string) {
	t.Helper()
	running := startCommand(t, cmd)
	running.expectExit(expectedStatus, patterns...)
	if stdout := running.stdout.String(); stdout != "" {
		t.Errorf("lbctl %v: stdout = %q, expected it to be empty", cmd.Args[1:], stdout)
	}
}

// mustRunConcurrently starts all of cmds, and then expects each to succeed.
func mustRunConcurrently(t testing.TB, cmds []*netlab.Cmd) {
	t.Helper()
	var running []*runningCommand
	for _, cmd := range cmds {
		running = append(running, startCommand(t, cmd))
	}
	for _, command := range running {
		command.expectExit(exitSuccess)
	}
}
