package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// Exit statuses of lbctl.
const (
	exitSuccess = 0
	exitFailure = 1
	exitUsage   = 2
)

// curlFlags make curl print no progress, ignore proxy environment variables, and time out after 20 s.
const curlFlags = "--silent --show-error --noproxy '*' --max-time 20"

// formatArgs formats each argument with fmt.Sprint, so that callers can pass addresses, numbers and durations.
func formatArgs(args []any) []string {
	formatted := make([]string, len(args))
	for i, arg := range args {
		formatted[i] = fmt.Sprint(arg)
	}
	return formatted
}

// getCLI returns the installation that runs env.commandBinary on host.
func (env *testEnv) getCLI(host *netlab.Host) *netlab.Installation {
	env.t.Helper()
	return env.getInstallation(host).WithBinary(env.commandBinary)
}

// newCommand returns an lbctl command for the balancer, without starting it.
func (env *testEnv) newCommand(args ...any) *netlab.Cmd {
	return env.getCLI(env.Balancer.Host).Command(formatArgs(args)...)
}

// newCommandLine is like newCommand, but splits line into arguments at white space.
func (env *testEnv) newCommandLine(line string) *netlab.Cmd {
	return env.getCLI(env.Balancer.Host).Command(strings.Fields(line)...)
}

// mustRun runs an lbctl command on the balancer and returns its standard output.
func (env *testEnv) mustRun(args ...any) string {
	env.t.Helper()
	stdout, err := env.getCLI(env.Balancer.Host).Run(formatArgs(args)...)
	testutil.Must(env.t, err)
	return stdout
}

// mustRunJSON runs an lbctl command on the balancer with --json and decodes its output.
func (env *testEnv) mustRunJSON[T any](args ...any) T {
	env.t.Helper()
	var result T
	testutil.Must(env.t, env.getCLI(env.Balancer.Host).RunJSON(&result, formatArgs(args)...))
	return result
}

// mustRunShell runs a shell script on host and returns its combined output. In the script, both lbctl and "$0"
// name the binary under test.
func (env *testEnv) mustRunShell(host *netlab.Host, scriptFormat string, args ...any) string {
	env.t.Helper()
	testutil.RequireProgram(env.t, "ip")
	output, err := env.getCLI(host).RunShell(fmt.Sprintf(scriptFormat, args...))
	testutil.Must(env.t, err)
	return output
}

// mustApplyYAML writes a services file and runs "lbctl apply" on it.
func (env *testEnv) mustApplyYAML(format string, args ...any) {
	env.t.Helper()
	env.mustRun("apply", "-f", mustWriteTempFile(env.t, "services.yaml", fmt.Sprintf(format, args...)))
}

// mustExec runs a program in dir, outside the lab's namespaces, and returns its combined output.
func mustExec(t testing.TB, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("run %s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

// mustWriteTempFile writes a file that is removed when the test ends, and returns its path.
func mustWriteTempFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testutil.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func mustReadFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	testutil.Must(t, err)
	return string(content)
}

func mustGetAbsolutePath(t testing.TB, path string) string {
	t.Helper()
	absolutePath, err := filepath.Abs(path)
	testutil.Must(t, err)
	return absolutePath
}

// expectMatch expects text to match every one of the regular expressions in patterns.
func expectMatch(t testing.TB, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("pattern %q does not match:\n%s", pattern, text)
		}
	}
}
