package testutil

import (
	"os"
	"testing"
)

// IsLongRun reports whether LBCTL_TEST_LONG=1 selects the larger and slower variant of each test, as CI does.
func IsLongRun() bool {
	return os.Getenv("LBCTL_TEST_LONG") == "1"
}

// RequireLongRun skips the test unless [IsLongRun].
func RequireLongRun(t testing.TB) {
	t.Helper()
	if !IsLongRun() {
		t.Skip("long test: set LBCTL_TEST_LONG=1 to run it")
	}
}
