package cli

import (
	"errors"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/spec"
)

// addTrafficFilter gives cmd an optional SERVICE argument and the flags --client and --backend, which set the
// fields of filter.
func addTrafficFilter(env *command.Environment, cmd *cobra.Command, filter *api.Filter) {
	cmd.ValidArgsFunction = newServiceCompleter(env)
	cmd.Args = cobra.MatchAll(cobra.MaximumNArgs(1), func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		filter.Service = args[0]
		return spec.ValidateReference(filter.Service)
	})
	cmd.Flags().Func("client", "only clients with this address, or in this `prefix`", func(text string) (err error) {
		filter.Client, err = parseClientPrefix(text)
		return err
	})
	cmd.Flags().Func("backend", "only traffic to the backend at this `address`", func(text string) (err error) {
		filter.Backend, err = spec.ParseEndpoint(text)
		return err
	})
}

// parseClientPrefix parses a prefix, or an address as a prefix that holds only that address.
func parseClientPrefix(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		address = address.Unmap()
		return address.Prefix(address.BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, errors.New("expected an address without a port, or a prefix like 198.51.100.0/24")
	}
	return prefix, nil
}
