package stock

import (
	"context"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/testutil"
)

// defaultGuestTests are -run patterns for the tests of package e2e that depend most on the kernel version. The guest
// runs only these tests, because each start of a daemon takes seconds under emulation.
var defaultGuestTests = []string{
	"TestGuest",
	"TestSmokeOnEveryDSRPath",
	"TestJumboFramesAreForwardedWithNativeXDP",
	"TestSlowPathUsesTheBackendInterface/ipip",
	"TestBalancerLearnsLowerMTUOfLaterHop/gue,IPv4-to-IPv6",
	"TestNATDrainByAddressKeepsBackendWithPort",
	"TestNATOnEveryTopology/two_interfaces",
	"TestDecapCountersAndRemoval/gue",
	"TestDecapAcceptsOnlyTrustedSourcesAndLocalDestinations/IPv4-to-IPv6",
}

var guestTestPattern = flag.String("guest", "", "`pattern` of the tests of package e2e to run in place of the defaults")

// initScriptFormat is the guest's init process. Its format arguments are the timeout and the -run pattern of the tests.
// The shell is a copy of the host's, because BusyBox's shell would run its own ip command in place of iproute2's.
const initScriptFormat = `#!/bin/sh -e
export PATH=/bin:/sbin CI=true LBCTL_BINARY=/bin/lbctl
busybox mkdir -p /proc /sys /sbin /tmp /lib/modules /src/e2e
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs dev /dev
busybox --install -s /sbin
mv /modules /lib/modules/$(uname -r)
depmod
echo "release $(uname -r)"
cd /src/e2e
bpf.test -test.v -test.run TestVerifierBudget || true
e2e.test -test.v -test.parallel 1 -test.timeout %s -test.run '%s' || true
reboot -f
`

// guestTimeout is about twice what the tests take while the guest shares two cores with the other packages' tests.
const guestTimeout = 17 * time.Minute

func TestOnDebian61(t *testing.T) {
	testutil.RequireLongRun(t)
	if runtime.GOARCH != "amd64" {
		t.Skip("the guest is amd64 and runs copies of the host's programs")
	}
	kernelDir := testutil.RequireDirectory(t, "LBCTL_TEST_KERNEL", "create one with .ci/fetch-kernel DIR")
	qemu := testutil.RequireProgram(t, "qemu-system-x86_64")

	testPattern := *guestTestPattern
	expectedPatterns := []string{`release 6\.1\.`, `(?s)\n--- PASS: TestVerifierBudget .*\nPASS\n.*--- PASS.*\nPASS\n`}
	if testPattern == "" {
		testPattern = strings.Join(defaultGuestTests, "|")
		// Each default test must report a pass, so that a renamed test is not silently omitted.
		for _, test := range defaultGuestTests {
			expectedPatterns = append(expectedPatterns, "--- PASS: "+strings.ReplaceAll(test, "/", `/\S*`))
		}
	}
	initramfs := buildInitramfs(t, kernelDir, testPattern)

	ctx, cancel := context.WithTimeout(t.Context(), guestTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, qemu, "-accel", "tcg", "-cpu", "max", "-smp", "1", "-m", "1024",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-nic", "none", "-no-reboot",
		"-kernel", filepath.Join(kernelDir, "vmlinuz"), "-initrd", initramfs,
		// With oops=panic and panic_on_warn, any kernel warning stops the guest and fails the test.
		"-append", "console=ttyS0 quiet panic=-1 oops=panic panic_on_warn=1").CombinedOutput()
	console := strings.ReplaceAll(string(output), "\r", "")
	progressLines := regexp.MustCompile(`(?m)^=== (RUN|PAUSE|CONT).*\n`)
	t.Logf("guest console:\n%s", progressLines.ReplaceAllString(console, ""))
	testutil.Must(t, err)
	for _, pattern := range expectedPatterns {
		if !regexp.MustCompile(pattern).MatchString(console) {
			t.Errorf("the guest's console does not match %q", pattern)
		}
	}
}

// buildInitramfs returns the path of an initramfs that runs TestVerifierBudget of package bpf, and then the tests
// of package e2e that match testPattern.
func buildInitramfs(t *testing.T, kernelDir, testPattern string) string {
	t.Helper()
	image := guestImage{t, t.TempDir()}
	for _, program := range []string{"busybox", "sh", "ip", "ethtool", "sysctl"} {
		image.mustAddProgram(program)
	}
	image.mustAddKernelModules(filepath.Join(kernelDir, "modules"))
	image.mustBuildGo("bin/lbctl", "../../cmd/lbctl", "build")
	image.mustBuildGo("bin/bpf.test", "../../bpf", "test", "-c")
	image.mustBuildGo("bin/e2e.test", "..", "test", "-c", "-tags", "stock")
	image.mustCopyFile("src/docs/backends.md", "../../docs/backends.md")
	image.mustWriteFile("init", fmt.Appendf(nil, initScriptFormat, guestTimeout-time.Minute, testPattern))
	return image.mustCreateInitramfs()
}
