// Package testutil holds the helpers that the tests of several packages share: preconditions, polling, test networks,
// and third-party routers and servers. Only tests may import it.
package testutil

import (
	"os"
	"os/exec"
	"testing"
)

// Must fails the test at once if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// RequireRoot skips the test unless it runs as root. With CI=true it fails the test instead.
func RequireRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		SkipOrFail(t, "needs root for network namespaces and BPF: run make test, or go test -exec sudo")
	}
}

// RequireProgram returns the path of an external program, and skips the test if the program is not installed. With
// CI=true it fails the test instead.
func RequireProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		SkipOrFail(t, "needs the program "+name+": install it")
	}
	return path
}

// RequireDirectory returns the directory that the environment variable names, and skips the test with the given
// remedy if the directory does not exist. With CI=true it fails the test instead.
func RequireDirectory(t testing.TB, variable, remedy string) string {
	t.Helper()
	dir := os.Getenv(variable)
	if _, err := os.Stat(dir); err != nil {
		SkipOrFail(t, "needs a directory in $"+variable+": "+remedy)
	}
	return dir
}

// SkipOrFail skips a test whose precondition is missing. With CI=true it fails the test instead.
func SkipOrFail(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}
