package netlab

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
)

// An Installation is the lbctl binary on a host, with its own control socket, state directory and BPF pin directory.
type Installation struct {
	Socket, StateDir, PinDir string

	binary string
	host   *Host
}

// Install creates an installation of the lbctl executable at the path binary. It lasts until the host is closed.
func (h *Host) Install(binary string) (*Installation, error) {
	files, err := NewTmpFS()
	if err != nil {
		return nil, err
	}
	h.onClose(files.Close)
	pins, err := NewBPFFS()
	if err != nil {
		return nil, err
	}
	h.onClose(pins.Close)
	return &Installation{
		Socket:   files.Path + "/lbctl.sock",
		StateDir: files.Path + "/state",
		PinDir:   pins.Path + "/lbctl",
		binary:   binary,
		host:     h,
	}, nil
}

// WithBinary returns an installation that runs another executable with the same socket and directories.
func (i *Installation) WithBinary(binary string) *Installation {
	other := *i
	other.binary = binary
	return &other
}

// Command returns an lbctl command that uses the installation's paths.
func (i *Installation) Command(args ...string) *Cmd { return i.newCommand(i.binary, args...) }

// RunShell runs a shell script, in which the command lbctl is the installation's binary, and stops at the first
// command that fails. It returns the script's standard output and error.
func (i *Installation) RunShell(script string) (string, error) {
	output, err := i.newCommand("sh", "-ec", `lbctl() { "$0" "$@"; }; `+script, i.binary).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", script, err, bytes.TrimSpace(output))
	}
	return string(output), err
}

func (i *Installation) newCommand(name string, args ...string) *Cmd {
	cmd := i.host.Command(name, args...)
	cmd.Env = append(os.Environ(), "LBCTL_SOCKET="+i.Socket, "LBCTL_STATE_DIR="+i.StateDir, "LBCTL_PIN_DIR="+i.PinDir)
	return cmd
}

// Run runs an lbctl command and returns its standard output. The error includes its standard error.
func (i *Installation) Run(args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := i.Command(args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("lbctl %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(stdout), err
}

// RunJSON runs an lbctl command with --json and decodes its output into result.
func (i *Installation) RunJSON(result any, args ...string) error {
	stdout, err := i.Run(append(slices.Clip(args), "--json")...)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(stdout), result)
}
