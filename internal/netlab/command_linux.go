package netlab

import (
	"bytes"
	"os/exec"
	"syscall"
)

// A Cmd is an [exec.Cmd] that runs in a host's namespace. It is killed when the host is closed or this process exits.
type Cmd struct {
	*exec.Cmd
	host *Host
}

// Command is [exec.Command] in the host's namespace. The child gets its own process group, so Ctrl-C reaches only
// this process.
func (h *Host) Command(name string, args ...string) *Cmd {
	cmd := exec.Command(name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	return &Cmd{cmd, h}
}

// Start starts the process.
func (c *Cmd) Start() error {
	started := make(chan error)
	c.host.threadTasks <- func() { started <- c.Cmd.Start() }
	return <-started
}

// Run starts the process and waits for it.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Output runs the process and returns its standard output.
func (c *Cmd) Output() ([]byte, error) {
	var out bytes.Buffer
	c.Stdout = &out
	err := c.Run()
	return out.Bytes(), err
}

// CombinedOutput runs the process and returns its standard output and error.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	var out bytes.Buffer
	c.Stdout = &out
	c.Stderr = &out
	err := c.Run()
	return out.Bytes(), err
}
