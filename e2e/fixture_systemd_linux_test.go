package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// requireDistDir returns the absolute path of the built packages. It skips the test unless LBCTL_TEST_LONG=1 is set.
func requireDistDir(t *testing.T) string {
	t.Helper()
	testutil.RequireLongRun(t)
	return mustGetAbsolutePath(t, testutil.RequireDirectory(t, "LBCTL_TEST_DIST", "set it to the output of make dist"))
}

// A systemdEnv is a testEnv whose balancer is a container with its own root file system and systemd as PID 1.
// The container starts without lbctl installed.
type systemdEnv struct {
	*testEnv
	initPID int
}

func newSystemdEnv(t *testing.T, config netlab.Config) systemdEnv {
	t.Helper()
	distDir := requireDistDir(t)
	for _, program := range []string{"systemctl", "nsenter", "setpriv", "pivot_root"} {
		testutil.RequireProgram(t, program)
	}
	base := newStoppedEnv(t, config)
	boot := base.Balancer.Command("testdata/boot-systemd", t.TempDir(), distDir)
	boot.SysProcAttr.UseCgroupFD = true
	boot.SysProcAttr.CgroupFD = mustCreateCgroup(t)
	boot.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID | syscall.CLONE_NEWCGROUP |
		syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC
	// With CLONE_NEWNS in Unshareflags, Go also makes all mounts private.
	boot.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	testutil.StartBackground(t, boot)

	env := systemdEnv{base, boot.Process.Pid}
	t.Cleanup(func() {
		if t.Failed() {
			journal, err := env.runInContainer("journalctl --no-pager")
			t.Logf("systemd journal (error: %v):\n%s", err, journal)
		}
		_ = boot.Process.Kill() // When PID 1 exits, the kernel kills the rest of the container.
	})
	testutil.WaitUntil(t, "systemd to start", func() bool {
		// No command may run in the container before systemd does, because the container has the host's root file
		// system until then.
		processName, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", env.initPID))
		if err != nil || string(processName) != "systemd\n" {
			return false
		}
		_, err = env.runInContainer("systemctl is-active lab.target")
		return err == nil
	})
	env.installation.Socket = env.toHostPath("/run/lbctl/lbctl.sock")
	return env
}

// mustCreateCgroup returns the file descriptor of an empty cgroup, which is removed when the test ends.
func mustCreateCgroup(t *testing.T) int {
	t.Helper()
	// On hosts that also mount cgroup version 1, version 2 is at this path.
	cgroupRoot := "/sys/fs/cgroup/unified"
	if _, err := os.Stat(cgroupRoot); err != nil {
		cgroupRoot = "/sys/fs/cgroup"
	}
	cgroupPath, err := os.MkdirTemp(cgroupRoot, "lbctl-test")
	testutil.Must(t, err)
	cgroup, err := os.Open(cgroupPath)
	testutil.Must(t, err)
	t.Cleanup(func() {
		cgroup.Close()
		var dirs []string
		testutil.Must(t, filepath.WalkDir(cgroupPath, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		}))
		for _, dir := range slices.Backward(dirs) {
			testutil.Must(t, os.Remove(dir))
		}
	})
	return int(cgroup.Fd())
}

// toHostPath returns the path through which the test process reaches a file of the container.
func (env systemdEnv) toHostPath(containerPath string) string {
	return fmt.Sprintf("/proc/%d/root%s", env.initPID, containerPath)
}

func (env systemdEnv) hasFile(containerPath string) bool {
	_, err := os.Stat(env.toHostPath(containerPath))
	return err == nil
}

// runInContainer runs a shell script in the container's /root, and returns its combined output. The script exits at its
// first failing command.
func (env systemdEnv) runInContainer(script string) (string, error) {
	cmd := exec.Command("nsenter", "--all", "--target", fmt.Sprint(env.initPID), "sh", "-ec", "cd /root; "+script)
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root"}
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("run %s: %w: %s", script, err, output)
	}
	return string(output), err
}

func (env systemdEnv) mustRunInContainer(script string) string {
	env.t.Helper()
	output, err := env.runInContainer(script)
	testutil.Must(env.t, err)
	return output
}

// getUnitProperty returns a property of lbctl.service.
func (env systemdEnv) getUnitProperty(property string) string {
	env.t.Helper()
	return strings.TrimSpace(env.mustRunInContainer("systemctl show --value --property " + property + " lbctl"))
}

func (env systemdEnv) expectUnitProperty(property, expected string) {
	env.t.Helper()
	if actual := env.getUnitProperty(property); actual != expected {
		env.t.Errorf("%s of lbctl.service = %s, expected %s", property, actual, expected)
	}
}

func (env systemdEnv) waitForUnitProperty(property, expected string) {
	env.t.Helper()
	testutil.WaitUntil(env.t, fmt.Sprintf("lbctl.service to have %s=%s", property, expected), func() bool {
		return env.getUnitProperty(property) == expected
	})
}
