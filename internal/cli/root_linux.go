package cli

import (
	"cmp"
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
)

// The names of the global flags, which give the paths of the daemon's socket and directories.
const (
	socketFlag   = "socket"
	stateDirFlag = "state-dir"
	pinDirFlag   = "pin-dir"
)

// addBalancerCommands adds the commands that need Linux, and their global flags, to root.
func addBalancerCommands(root *cobra.Command, env *command.Environment) {
	addHelpGroup(root, "Run a balancer:",
		newRunCommand(env), newUnloadCommand(), newDecapCommand(), newDemoCommand())
	addHelpGroup(root, "Manage services:",
		newServiceCommand(env), newBackendCommand(env), newApplyCommand(env), newExportCommand(env))
	addHelpGroup(root, "Monitor:", newStatusCommand(env), newTopCommand(env), newEventsCommand(env))
	addHelpGroup(root, "Troubleshoot:",
		newDoctorCommand(env), newExplainCommand(env), newFlowsCommand(env), newCaptureCommand(env))
	addHelpGroup(root, "Manage a cluster:", newNodeCommand(env), newClusterCommand(env))

	addPathFlag := func(name, variable, defaultPath, usage string) {
		root.PersistentFlags().String(name, cmp.Or(env.Getenv(variable), defaultPath), usage+" ($"+variable+")")
	}
	addPathFlag(socketFlag, "LBCTL_SOCKET", "/run/lbctl/lbctl.sock", "the daemon's control socket")
	addPathFlag(stateDirFlag, "LBCTL_STATE_DIR", "/var/lib/lbctl", "directory of the stored spec")
	addPathFlag(pinDirFlag, "LBCTL_PIN_DIR", "/sys/fs/bpf/lbctl", "directory on a bpffs for the pinned maps and links")
}

func getPathFlag(cmd *cobra.Command, name string) string { return cmd.Flag(name).Value.String() }

// newClient returns a client of the daemon that the flag --socket selects.
func newClient(env *command.Environment, cmd *cobra.Command) command.Client {
	return env.NewClient(getPathFlag(cmd, socketFlag))
}

// setRequestHandler makes cmd call sendRequest, and print the response with printText or, given --json, as JSON.
func setRequestHandler[Response any](
	env *command.Environment,
	cmd *cobra.Command,
	sendRequest func(ctx context.Context, client command.Client, args []string) (Response, error),
	printText func(io.Writer, Response),
) {
	command.AddJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		response, err := sendRequest(cmd.Context(), newClient(env, cmd), args)
		if err != nil {
			return err
		}
		return command.PrintResult(cmd, response, printText)
	}
}

// cancelOnSignal returns a context that SIGINT, SIGTERM and SIGHUP cancel, for commands that must clean up.
func cancelOnSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// Under nohup, SIGHUP is ignored and must stay ignored.
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	return signal.NotifyContext(ctx, signals...)
}
