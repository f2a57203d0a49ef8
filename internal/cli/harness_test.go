package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/cli/command"
)

// A commandResult is the outcome of running a command line in-process.
type commandResult struct {
	commandLine string
	status      int
	stdout      string
	stderr      string
}

// runCommand runs the space-separated commandLine. The command sends its requests to client, which may be nil if it
// needs no daemon.
func runCommand(t *testing.T, client command.Client, stdin, commandLine string) commandResult {
	var stdout, stderr strings.Builder
	// The global path flags default to a temporary directory, so that no test can modify a balancer that runs on
	// this host.
	directory := t.TempDir()
	variables := map[string]string{
		"LBCTL_SOCKET":    filepath.Join(directory, "socket"),
		"LBCTL_STATE_DIR": filepath.Join(directory, "state"),
		"LBCTL_PIN_DIR":   filepath.Join(directory, "pins"),
	}
	env := &command.Environment{
		Stdin:     strings.NewReader(stdin),
		Stdout:    &stdout,
		Stderr:    &stderr,
		Getenv:    func(name string) string { return variables[name] },
		NewClient: func(string) command.Client { return client },
		Version:   "v1.2.3",
	}
	status := Run(t.Context(), env, strings.Fields(commandLine))
	return commandResult{commandLine: commandLine, status: status, stdout: stdout.String(), stderr: stderr.String()}
}

// expectContains checks the exit status, and that standard output and standard error contain stdout and stderr. If
// either argument is empty, that stream must be empty.
func (r commandResult) expectContains(t *testing.T, status int, stdout, stderr string) {
	t.Helper()
	isMatch := func(actual, expected string) bool {
		return strings.Contains(actual, expected) && (actual == "") == (expected == "")
	}
	if r.status != status || !isMatch(r.stdout, stdout) || !isMatch(r.stderr, stderr) {
		t.Errorf("lbctl %s: exit status %d, stdout %q, stderr %q; expected %d, %q, %q",
			r.commandLine, r.status, r.stdout, r.stderr, status, stdout, stderr)
	}
}
