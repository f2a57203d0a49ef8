package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

// lbctlBinary is the absolute path of the binary under test.
var lbctlBinary string

func TestMain(m *testing.M) {
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runTests runs the tests. It returns an error if the set-up fails or if any lbctl process reported a data race.
func runTests(m *testing.M) error {
	if backendName := os.Getenv(backendServerVariable); backendName != "" {
		return runBackendServer(backendName)
	}
	if err := setDefaultParallelism(); err != nil {
		return err
	}
	workDir, err := os.MkdirTemp("", "lbctl-e2e")
	if err != nil {
		return err
	}
	defer os.RemoveAll(workDir)
	lbctlBinary, err = findOrBuildBinary(workDir)
	if err != nil {
		return err
	}
	if err := enableRaceReports(workDir); err != nil {
		return err
	}
	m.Run()
	return checkRaceReports(workDir)
}

// setDefaultParallelism raises the default of -test.parallel above the CPU count, because many tests mostly wait for
// protocol timers. It must run before the flags are parsed, so that an explicit -parallel overrides it.
func setDefaultParallelism() error {
	// maxParallelTests keeps the tests' sockets within a limit of 20,000 open files.
	const testsPerCPU, maxParallelTests = 4, 24
	return flag.Set("test.parallel", strconv.Itoa(min(testsPerCPU*runtime.GOMAXPROCS(0), maxParallelTests)))
}

// findOrBuildBinary returns the absolute path of $LBCTL_BINARY, or of a binary that it builds in outputDir.
func findOrBuildBinary(outputDir string) (string, error) {
	if path := os.Getenv("LBCTL_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	path := filepath.Join(outputDir, "lbctl")
	output, err := exec.Command("go", "build", "-o", path, "../cmd/lbctl").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("build lbctl (or set LBCTL_BINARY to a built binary): %w\n%s", err, output)
	}
	return path, nil
}

// chooseSize returns its argument long if LBCTL_TEST_LONG=1 is set, and its argument short otherwise.
func chooseSize[T any](short, long T) T {
	if testutil.IsLongRun() {
		return long
	}
	return short
}
