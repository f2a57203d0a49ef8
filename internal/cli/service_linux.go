package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/spec"
)

func newServiceCommand(env *command.Environment) *cobra.Command {
	return command.NewParent("service", "Add, change, remove and list services",
		newServiceAddCommand(env), newServiceSetCommand(env), newServiceRemoveCommand(env), newServiceListCommand(env))
}

func newServiceAddCommand(env *command.Environment) *cobra.Command {
	change := &api.Change{Action: api.AddService}
	cmd := &cobra.Command{
		Use:   "add ADDRESS",
		Short: "Add a service",
		Example: `  lbctl service add 203.0.113.1:80 --name web
  lbctl service add '[2001:db8::1]:53/udp' --mode ipip
  lbctl service add '203.0.113.2:*' --affinity client --health ping`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	addServiceSettingFlags(cmd, &change.Settings)
	addForceFlag(cmd, &change.Force)
	setChangeHandler(env, cmd, change)
	return cmd
}

func newServiceSetCommand(env *command.Environment) *cobra.Command {
	change := &api.Change{Action: api.SetService}
	cmd := &cobra.Command{
		Use:               "set SERVICE",
		Short:             "Change a service's settings",
		Example:           "  lbctl service set web --hash jump",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: newServiceCompleter(env),
	}
	addServiceSettingFlags(cmd, &change.Settings)
	addForceFlag(cmd, &change.Force)
	setChangeHandler(env, cmd, change)
	return cmd
}

func newServiceRemoveCommand(env *command.Environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "remove SERVICE",
		Short:             "Remove a service, and cut its connections",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: newServiceCompleter(env),
	}
	setChangeHandler(env, cmd, &api.Change{Action: api.RemoveService})
	return cmd
}

func newServiceListCommand(env *command.Environment) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the services", Args: cobra.NoArgs}
	listServices := func(ctx context.Context, client command.Client, _ []string) ([]api.Service, error) {
		return client.Services(ctx)
	}
	setRequestHandler(env, cmd, listServices, printServices)
	return cmd
}

func addServiceSettingFlags(cmd *cobra.Command, patch *spec.Patch) {
	addOptionalFlag(cmd, &patch.Name, "name", parseString, "a `name` to use instead of the address")
	addOptionalEnumFlag(cmd, &patch.Mode, "mode", spec.Modes,
		"forwarding `mode`: l2 (default), ipip or gue for direct server return (DSR), or nat")
	addOptionalBoolFlag(cmd, &patch.PreserveClient, "preserve-client",
		"in mode nat, keep the client's source address (no SNAT); backends must route replies through this host")
	addOptionalEnumFlag(cmd, &patch.Affinity, "affinity", spec.Affinities,
		"the `unit` that stays on one backend: flow (default), client, or quic for a QUIC connection")
	addOptionalEnumFlag(cmd, &patch.Hash, "hash", spec.Hashes,
		"the `algorithm` that assigns slots to backends: maglev (default), jump, ring or rendezvous")
	addOptionalEnumFlag(cmd, &patch.Tracking, "tracking", spec.Trackings,
		"flow tracking `policy`: on-demand (default for TCP), always (default for UDP) or none")
	addOptionalFlag(cmd, &patch.Health, "health", config.ParseHealth,
		"health `check`: tcp (default), ping (default for UDP), none, or like '{type: http, path: /healthz}'")
	addOptionalEnumFlag(cmd, &patch.OnDown, "on-down", spec.OnDowns,
		"`action` on the connections of a backend that is down: keep (default) or reset")
	addOptionalFlag(cmd, &patch.SlowStart, "slow-start", parseDuration,
		"`duration` over which a new or recovered backend ramps up to its full share (default 0s)")
	addOptionalFlag(cmd, &patch.MTU, "mtu", parseInteger,
		"path MTU to the backends of a tunnel, in `bytes` (default 0: discover it)")
	addOptionalFlag(cmd, &patch.Slots, "slots", parseInteger, "size of the slot table, a `prime` (default 65537)")
	addOptionalFlag(cmd, &patch.IdleTimeout, "idle-timeout", parseDuration,
		"`duration` after which an idle flow entry expires (default 15m, or 2m for UDP)")
	addOptionalFlag(cmd, &patch.QUICConfig, "quic-config", parseInteger,
		"with affinity quic, the config `id` in connection IDs, from 0 (default) to 6")
	addOptionalFlag(cmd, &patch.ServerIDLength, "server-id-length", parseInteger,
		"with affinity quic, the length of each server ID in `bytes` (default 4)")
	addAdmissionFlags(cmd, patch)
}

// printServices prints a row for each service. ADOPTING and HOLDING count the slots (hash table entries) that track
// flows after a change of backend; see [api.SlotState]. FINGERPRINT is a digest of the hash table.
func printServices(w io.Writer, services []api.Service) {
	if len(services) == 0 {
		fmt.Fprintln(w, "No services. Add one with 'lbctl service add'.")
		return
	}
	fmt.Fprintln(w, "ADDRESS\tNAME\tMODE\tHASH\tTRACKING\tACTIVE\tADOPTING\tHOLDING\tPACKETS\tBYTES\tFINGERPRINT")
	for _, service := range services {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%d/%d\t%d\t%d\t%d\t%d\t%s\n",
			service.Address, cmp.Or(service.Name, "-"), service.Mode, service.Hash, service.Tracking,
			service.ActiveBackends, service.Backends, service.AdoptingSlots, service.HoldingSlots,
			service.Packets, service.Bytes, service.Fingerprint)
	}
}
