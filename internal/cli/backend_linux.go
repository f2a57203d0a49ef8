package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/spec"
)

func newBackendCommand(env *command.Environment) *cobra.Command {
	return command.NewParent("backend", "Add, drain, reweight, remove and list a service's backends",
		newBackendAddCommand(env),
		newBackendDrainCommand(env),
		newBackendChangeCommand(env, &api.Change{Action: api.EnableBackends}, "enable",
			"Return drained backends to service"),
		newBackendSetCommand(env),
		newBackendChangeCommand(env, &api.Change{Action: api.RemoveBackends}, "remove",
			"Remove backends, and cut their connections"),
		newBackendListCommand(env))
}

// newBackendChangeCommand returns a command that sends the request *change for the backends in its command-line
// arguments.
func newBackendChangeCommand(env *command.Environment, change *api.Change, name, summary string) *cobra.Command {
	cmd := &cobra.Command{
		Use:               name + " SERVICE ADDR...",
		Short:             summary,
		Example:           fmt.Sprintf("  lbctl backend %s web 192.0.2.1 192.0.2.2", name),
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: newBackendCompleter(env),
	}
	setChangeHandler(env, cmd, change)
	return cmd
}

func newBackendAddCommand(env *command.Environment) *cobra.Command {
	change := &api.Change{Action: api.AddBackends}
	cmd := newBackendChangeCommand(env, change, "add", "Add backends; established connections do not move")
	cmd.Example += " --weight 3\n  lbctl backend add web 192.0.2.3:8080  # in mode nat, with a backend port"
	addBackendSettingFlags(cmd, change)
	return cmd
}

func newBackendSetCommand(env *command.Environment) *cobra.Command {
	change := &api.Change{Action: api.SetBackends}
	cmd := newBackendChangeCommand(env, change, "set", "Change the weight, backup role or server ID of backends")
	cmd.Example += " --weight 3"
	addBackendSettingFlags(cmd, change)
	cmd.MarkFlagsOneRequired("weight", "backup", "server-id")
	return cmd
}

func addBackendSettingFlags(cmd *cobra.Command, change *api.Change) {
	addOptionalFlag(cmd, &change.Weight, "weight", parseWeight,
		"relative `share` of new connections, from 0 to 65535 (a new backend has 1)")
	addOptionalBoolFlag(cmd, &change.Backup, "backup",
		"use the backend only while no primary backend is available; --backup=false makes it a primary")
	addOptionalFlag(cmd, &change.ServerID, "server-id", parseServerID,
		"with affinity quic, the backend's ID in connection IDs, in `hex` (default: the last bytes of its address)")
}

func parseWeight(text string) (int, error) {
	weight, err := parseInteger(text)
	if err != nil {
		return 0, err
	}
	return weight, spec.ValidateWeight(weight)
}

func parseServerID(text string) (spec.ServerID, error) {
	var id spec.ServerID
	err := id.UnmarshalText([]byte(text))
	return id, err
}

func newBackendListCommand(env *command.Environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "list [SERVICE]",
		Short:             "List the backends of one service, or of all services",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: newServiceCompleter(env),
	}
	listBackends := func(ctx context.Context, client command.Client, _ []string) ([]api.Backend, error) {
		return client.Backends(ctx, cmd.Flags().Arg(0))
	}
	setRequestHandler(env, cmd, listBackends, printBackends)
	return cmd
}

func printBackends(w io.Writer, backends []api.Backend) {
	if len(backends) == 0 {
		fmt.Fprintln(w, "No backends. Add some with 'lbctl backend add'.")
		return
	}
	// SLOTS is the backend's share of the entries in the service's hash table.
	fmt.Fprintln(w, "SERVICE\tBACKEND\tWEIGHT\tSTATE\tSLOTS\tPACKETS\tBYTES\tDETAIL")
	for _, backend := range backends {
		fmt.Fprintf(w, "%s\t%s\t%d\t%s\t%.2f%%\t%d\t%d\t%s\n",
			backend.ServiceLabel(), backend.Address, backend.Weight, formatBackendState(backend),
			100*backend.Share, backend.Packets, backend.Bytes, formatBackendDetail(backend))
	}
}

func formatBackendState(backend api.Backend) string {
	state := string(backend.State)
	if backend.Backup {
		state += ", backup"
	}
	// Warmth is the percentage of its normal traffic that the backend receives during slow start.
	if backend.Warmth != 0 {
		state += fmt.Sprintf(", slow start %d%%", backend.Warmth)
	}
	return state
}

// formatBackendDetail returns the backend's drain progress and failure reason or, if it has neither, its next hop.
func formatBackendDetail(backend api.Backend) string {
	if backend.Progress != nil && backend.Problem != "" {
		return formatDrainProgress(*backend.Progress) + "; " + backend.Problem
	}
	if backend.Progress != nil {
		return formatDrainProgress(*backend.Progress)
	}
	detail := "via " + formatNextHop(backend)
	if backend.ServerID != "" {
		detail += ", server id " + string(backend.ServerID)
	}
	return cmp.Or(backend.Problem, detail)
}

func formatNextHop(backend api.Backend) string {
	if backend.Local {
		return "this host"
	}
	text := backend.NextHopMAC + " on " + backend.Interface
	if backend.VLAN != 0 {
		text += fmt.Sprintf(", VLAN %d", backend.VLAN)
	}
	if backend.TunnelSource.IsValid() {
		text += ", from " + backend.TunnelSource.String()
	}
	return text + fmt.Sprintf(", MTU %d", backend.MTU)
}
