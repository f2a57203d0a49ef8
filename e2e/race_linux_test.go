package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

// raceReportPrefix starts the name of each report file. The race detector appends a dot and the process ID.
const raceReportPrefix = "race"

// enableRaceReports makes each child process that was built with -race write its first report to a file in
// reportDir and exit. The exit fails the test that started the process. The file also fails the whole run, which
// covers a daemon whose exit status is never checked because the test kills it.
func enableRaceReports(reportDir string) error {
	// Some tests run lbctl as an unprivileged user.
	if err := os.Chmod(reportDir, os.ModeSticky|0o777); err != nil {
		return err
	}
	// By default the race detector sleeps for one second when a process exits.
	options := "halt_on_error=1 atexit_sleep_ms=0 log_path=" + filepath.Join(reportDir, raceReportPrefix)
	return os.Setenv("GORACE", options)
}

// checkRaceReports returns an error that contains every race report in reportDir, or nil if there is none.
func checkRaceReports(reportDir string) error {
	paths, err := filepath.Glob(filepath.Join(reportDir, raceReportPrefix+".*"))
	if err != nil {
		return err
	}
	var reports []error
	for _, path := range paths {
		report, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		reports = append(reports, fmt.Errorf("FAIL: data race in a child process (%s):\n%s", path, report))
	}
	return errors.Join(reports...)
}

func TestRaceReportFailsTheRun(t *testing.T) {
	reportDir := t.TempDir()
	testutil.Must(t, checkRaceReports(reportDir))

	reportPath := filepath.Join(reportDir, raceReportPrefix+".1234")
	testutil.Must(t, os.WriteFile(reportPath, []byte("sample report"), 0o600))
	expectMatch(t, fmt.Sprint(checkRaceReports(reportDir)), "data race", "sample report")
}
