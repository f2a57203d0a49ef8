package probetest

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
)

// isolatedVariable names the environment variable that is set in the child process that runs in the new network
// namespace.
const isolatedVariable = "LBCTL_TEST_ISOLATED"

// RunIsolated runs the tests in a new network namespace that has only a loopback interface, and exits. The whole
// process must be in that namespace, because probes open sockets from any goroutine. Without root the tests run in
// the current namespace, and those that open sockets are skipped.
func RunIsolated(m *testing.M) {
	if os.Geteuid() != 0 {
		os.Exit(m.Run())
	}
	if os.Getenv(isolatedVariable) != "" {
		if err := netlink.LinkSetUp(&netlink.Device{Name: "lo"}); err != nil {
			panic(err)
		}
		os.Exit(m.Run())
	}
	runtime.LockOSThread() // The kernel sends Pdeathsig when the parent thread exits, not the parent process.
	child := exec.Command("/proc/self/exe", os.Args[1:]...)
	child.Env = append(os.Environ(), isolatedVariable+"=1")
	child.Stdout = os.Stdout
	child.Stderr = os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := child.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
