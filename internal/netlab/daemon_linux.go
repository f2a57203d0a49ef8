package netlab

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// daemonStartTimeout allows for a kernel that runs under software emulation.
	daemonStartTimeout = 6 * DefaultTimeout
	daemonPollInterval = 10 * time.Millisecond
)

// A Daemon is a running `lbctl run` process.
type Daemon struct {
	process *os.Process
	// exited is closed once the process has exited and log and exitErr are final.
	exited  chan struct{}
	log     bytes.Buffer
	exitErr error
}

// StartDaemon starts `lbctl run` with the given flags, and waits until it answers on its control socket.
func (i *Installation) StartDaemon(flags ...string) (*Daemon, error) {
	d := &Daemon{exited: make(chan struct{})}
	cmd := i.Command(append([]string{"run"}, flags...)...)
	cmd.Stdout = &d.log
	cmd.Stderr = &d.log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	d.process = cmd.Process
	go func() {
		d.exitErr = cmd.Wait()
		close(d.exited)
	}()
	i.host.onClose(func() error {
		d.Kill()
		return nil
	})

	deadline := time.Now().Add(daemonStartTimeout)
	for {
		select {
		case <-d.exited:
			return nil, errors.Join(fmt.Errorf("the daemon exited: %s", d.WaitForLog()), d.exitErr)
		case <-time.After(daemonPollInterval):
		}
		err := i.checkReady()
		if err == nil {
			return d, nil
		}
		if time.Now().After(deadline) {
			d.Kill()
			return nil, fmt.Errorf("the daemon is not ready after %s: %w\n%s", daemonStartTimeout, err, d.WaitForLog())
		}
	}
}

// checkReady fails unless `lbctl status` succeeds. It dials the socket first, because starting a process for each
// poll would take CPU time from the daemon.
func (i *Installation) checkReady() error {
	conn, err := net.Dial("unix", i.Socket)
	if err != nil {
		return err
	}
	conn.Close()
	_, err = i.Run("status")
	return err
}

// Stop sends SIGTERM, and fails unless the daemon exits with status 0 within [DefaultTimeout].
func (d *Daemon) Stop() error {
	if err := d.process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	killTimer := time.AfterFunc(DefaultTimeout, d.Kill)
	defer killTimer.Stop()
	<-d.exited
	return d.exitErr
}

// Kill sends SIGKILL, unless the daemon has exited already, and waits for the exit.
func (d *Daemon) Kill() {
	_ = d.process.Kill()
	<-d.exited
}

// Signal sends a signal to the daemon.
func (d *Daemon) Signal(signal os.Signal) error { return d.process.Signal(signal) }

// PID returns the daemon's process id.
func (d *Daemon) PID() int { return d.process.Pid }

// CPUTime returns the CPU time that all threads of the daemon have used.
func (d *Daemon) CPUTime() (time.Duration, error) {
	// This is the clock id that clock_getcpuclockid(3) computes from a process id.
	const schedulerClock = 2
	clockID := ^int32(d.process.Pid)<<3 | schedulerClock
	var used unix.Timespec
	err := unix.ClockGettime(clockID, &used)
	return time.Duration(used.Nano()), err
}

// ResidentBytes returns the daemon's resident set size.
func (d *Daemon) ResidentBytes() (int, error) {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", d.process.Pid))
	if err != nil {
		return 0, err
	}
	var totalPages, residentPages int
	_, err = fmt.Sscan(string(statm), &totalPages, &residentPages)
	return residentPages * os.Getpagesize(), err
}

// WaitForLog waits for the daemon to exit and returns its standard output and error.
func (d *Daemon) WaitForLog() string {
	<-d.exited
	return strings.TrimSpace(d.log.String())
}
