package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

const (
	// releasedVersion is the version that testdata/build-release builds.
	releasedVersion = "v0.1.0"
	// exitMissingCommit is the exit status of testdata/build-release in a checkout without the release's commit.
	exitMissingCommit = 3
)

// mustGetReleasedBinary returns the path of the released lbctl. It builds the release from the git history, unless
// $LBCTL_RELEASED_BINARY names a file that testdata/build-release has already built.
func mustGetReleasedBinary(t *testing.T) string {
	t.Helper()
	testutil.RequireRoot(t)
	path := os.Getenv("LBCTL_RELEASED_BINARY")
	if _, err := os.Stat(path); err == nil {
		return mustGetAbsolutePath(t, path)
	}
	testutil.RequireProgram(t, "git")
	testutil.RequireProgram(t, "go")
	path = filepath.Join(t.TempDir(), "lbctl")
	output, err := exec.Command("testdata/build-release", path).CombinedOutput()
	if exitErr, ok := errors.AsType[*exec.ExitError](err); ok && exitErr.ExitCode() == exitMissingCommit {
		testutil.SkipOrFail(t, string(output))
	}
	if err != nil {
		t.Fatalf("build lbctl %s: %v\n%s", releasedVersion, err, output)
	}
	return path
}

// expectReleasedDaemon checks that the daemon runs releasedVersion if expected is true, and another version otherwise.
func (env *testEnv) expectReleasedDaemon(expected bool) {
	env.t.Helper()
	version := env.getStatus().Version
	if (version == releasedVersion) != expected {
		env.t.Fatalf("%s runs version %s; expected it to be %s: %t",
			env.Balancer.Name, version, releasedVersion, expected)
	}
}

// mustStartCurrentDaemon starts the binary under test in place of the released daemon, which must have exited.
func (env *testEnv) mustStartCurrentDaemon() {
	env.t.Helper()
	env.useBinary(lbctlBinary)
	env.mustStartDaemon()
	env.expectReleasedDaemon(false)
}
