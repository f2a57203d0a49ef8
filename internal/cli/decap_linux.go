package cli

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/decap"
	"github.com/lbctl/lbctl/internal/report"
)

// A DecapResult is the output of 'lbctl decap'.
type DecapResult struct {
	Interface string   `json:"interface"`
	XDP       xdp.Mode `json:"xdp"`
	// Packets counts the tunnel packets by outcome.
	Packets map[string]uint64 `json:"packets,omitempty"`
}

func newDecapCommand() *cobra.Command {
	var interfaceName string
	var sources []string
	var shouldRemove bool
	cmd := &cobra.Command{
		Use:   "decap --interface NAME [--from CIDR... | --remove]",
		Short: "On a backend, decapsulate IPIP and GUE packets from its balancers",
		Long: `On a backend, decapsulate IPIP and GUE packets from its balancers.

The command attaches an XDP program, pins it and exits. Running it again replaces
the list of trusted balancers; without --from it prints the counters. Only packets
whose inner destination is an address of this host are decapsulated, so add the
VIP to lo.`,
		Example: "  lbctl decap --interface eth0 --from 192.0.2.0/28 2001:db8::10",
		RunE: func(cmd *cobra.Command, args []string) error {
			// The arguments are further values of --from.
			if len(sources) == 0 && len(args) > 0 {
				return command.NewUsageError("unexpected argument %q; the balancers' addresses follow --from", args[0])
			}
			trusted, err := parseTrustedPrefixes(append(sources, args...))
			if err != nil {
				return err
			}
			result, err := configureDecap(getPathFlag(cmd, pinDirFlag), interfaceName, trusted, shouldRemove)
			if err != nil {
				return report.AddRemedy(err)
			}
			return command.PrintResult(cmd, result, printDecapResult)
		},
	}
	cmd.Flags().StringVar(&interfaceName, "interface", "", "`name` of the interface that receives the tunnel packets")
	cmd.Flags().StringSliceVar(&sources, "from", nil, "addresses or `prefixes` of the balancers to trust")
	cmd.Flags().BoolVar(&shouldRemove, "remove", false, "stop decapsulating, and detach the program")
	cmd.MarkFlagsMutuallyExclusive("from", "remove")
	command.RequireFlags(cmd, "interface")
	registerInterfaceCompletion(cmd)
	command.AddJSONFlag(cmd)
	return cmd
}

// configureDecap detaches the interface's decapsulator if shouldRemove is set. Otherwise, if trusted is not empty,
// it attaches the decapsulator with those source prefixes. It returns the resulting state.
func configureDecap(pinDir, interfaceName string, trusted []netip.Prefix, shouldRemove bool) (DecapResult, error) {
	decapsulator, err := decap.New(pinDir, interfaceName)
	if err != nil {
		return DecapResult{}, err
	}
	if shouldRemove {
		return DecapResult{Interface: interfaceName, XDP: xdp.Detached}, decapsulator.Detach()
	}
	if len(trusted) > 0 {
		if err := decapsulator.Attach(trusted); err != nil {
			return DecapResult{}, err
		}
	}
	counters, err := decapsulator.ReadCounters()
	if errors.Is(err, decap.ErrNotAttached) || errors.Is(err, decap.ErrOtherRelease) {
		const remedy = "specify the balancers' addresses with --from to attach a decapsulator"
		return DecapResult{}, fmt.Errorf("%w; %s", err, remedy)
	}
	return DecapResult{Interface: interfaceName, XDP: decapsulator.Mode(), Packets: counters}, err
}

func printDecapResult(w io.Writer, result DecapResult) {
	if result.XDP == xdp.Detached {
		fmt.Fprintf(w, "%s does not decapsulate tunnels.\n", result.Interface)
		return
	}
	fmt.Fprintf(w, "%s decapsulates tunnels (%s XDP). Packet counts: %s.\n",
		result.Interface, result.XDP, formatNonzeroCounters(result.Packets))
}

func parseTrustedPrefixes(values []string) ([]netip.Prefix, error) {
	var prefixes []netip.Prefix
	for _, value := range values {
		value = strings.TrimSpace(value)
		if address, err := netip.ParseAddr(value); err == nil {
			value = fmt.Sprintf("%s/%d", address, address.BitLen())
		}
		prefix, err := netip.ParsePrefix(value)
		if err != nil || prefix.Addr().Is4In6() {
			return nil, command.NewUsageError(
				"--from %q: not an address or a prefix; expected a value like 192.0.2.10 or 192.0.2.0/28", value)
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes, nil
}
