package cli

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
)

// completionTimeout keeps an unresponsive daemon from blocking the user's shell. The functions in this file ignore
// errors, including this timeout, and offer no completions instead.
const completionTimeout = 2 * time.Second

// newServiceCompleter returns a function that completes the first argument with the name of each service, or
// with its address if it has no name.
func newServiceCompleter(env *command.Environment) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		services, _ := newClient(env, cmd).Services(ctx)
		var labels []string
		for _, service := range services {
			labels = append(labels, service.Label())
		}
		return labels, cobra.ShellCompDirectiveNoFileComp
	}
}

// newBackendCompleter returns a function that completes the first argument with a service, and each later argument
// with a backend of that service that is not yet on the command line.
func newBackendCompleter(env *command.Environment) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return newServiceCompleter(env)(cmd, args, prefix)
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		backends, _ := newClient(env, cmd).Backends(ctx, args[0])
		var addresses []string
		for _, backend := range backends {
			if address := backend.Address.String(); !slices.Contains(args, address) {
				addresses = append(addresses, address)
			}
		}
		return addresses, cobra.ShellCompDirectiveNoFileComp
	}
}

// registerInterfaceCompletion completes the flag --interface of cmd with the host's network interfaces.
func registerInterfaceCompletion(cmd *cobra.Command) {
	complete := func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		interfaces, _ := net.Interfaces()
		var names []string
		for _, networkInterface := range interfaces {
			names = append(names, networkInterface.Name)
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("interface", complete))
}
