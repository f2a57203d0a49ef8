package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/daemon"
)

// parseRunFlags returns the configuration that 'lbctl run' derives from flags, without starting a daemon.
func parseRunFlags(t *testing.T, flags string) (daemon.Config, error) {
	t.Helper()
	var options runOptions
	cmd := &cobra.Command{}
	options.addFlags(cmd)
	newTestRootCommand().AddCommand(cmd)
	if err := cmd.ParseFlags(strings.Fields(flags)); err != nil {
		t.Fatal(err)
	}
	return buildDaemonConfig(cmd, options)
}

func TestRunFlagsOverrideConfigFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lbctl.yaml")
	content := "interfaces: [eth1]\nmax_flows: 5000\nsocket: /run/file.sock\nstate_dir: /var/lib/file\n"
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	actual, err := parseRunFlags(t, "--config "+path+" --interface eth0 --socket /run/flag.sock")
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(actual.Interfaces, []string{"eth0"}) || actual.Socket != "/run/flag.sock" {
		t.Errorf("config = %+v, expected the interface and the socket of the flags", actual)
	}
	if actual.MaxFlows != 5000 || actual.StateDir != "/var/lib/file" {
		t.Errorf("config = %+v, expected the capacity and the state directory of the file", actual)
	}
	if actual.PinDir != "/sys/fs/bpf/lbctl" {
		t.Errorf("pin directory = %s, expected the default", actual.PinDir)
	}
}

func TestRunRejectsInvalidFlags(t *testing.T) {
	var tooManySNATAddresses strings.Builder
	for index := range 33 {
		fmt.Fprintf(&tooManySNATAddresses, " --nat-source 192.0.2.%d", index+1)
	}
	for flags, expected := range map[string]string{
		"":                                      "specify an --interface",
		"--interface eth0 --max-flows 0":        "--max-flows 0: expected a number from 1 to 100000000",
		"--tunnel-source 192.0.2.1,192.0.2.2":   "at most one unicast address of each family",
		"--nat-source eth0":                     "expected an IP address",
		"--interface eth0 --nat-source ff02::1": "SNAT address ff02::1: expected a unicast address",
		"--interface eth0" + tooManySNATAddresses.String(): "the limit is 32 SNAT addresses",
	} {
		if _, err := parseRunFlags(t, flags); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("run %s: error = %v, expected %q", flags, err, expected)
		}
	}
}
