package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
)

// maxPrintedRoutes limits how many announced VIPs the text output lists.
const maxPrintedRoutes = 16

func newStatusCommand(env *command.Environment) *cobra.Command {
	var isReadinessCheck bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the interfaces, services, drop counters and warnings",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client := newClient(env, cmd)
			if isReadinessCheck {
				return checkReadiness(cmd, client)
			}
			status, err := client.Status(cmd.Context())
			if err != nil {
				return err
			}
			return command.PrintResult(cmd, status, printStatus)
		},
	}
	cmd.Flags().BoolVar(&isReadinessCheck, "check", false,
		"only check that this balancer is ready for traffic; the exit status is 1 if it is not")
	command.AddJSONFlag(cmd)
	return cmd
}

func checkReadiness(cmd *cobra.Command, client command.Client) error {
	node, err := client.Node(cmd.Context())
	if err != nil {
		return err
	}
	if node.Unready != "" {
		return errors.New(node.Unready)
	}
	return command.PrintResult(cmd, node, func(w io.Writer, _ api.Node) {
		fmt.Fprintln(w, "This balancer is ready for traffic.")
	})
}

func printStatus(w io.Writer, status api.Status) {
	var interfaces []string
	for _, attached := range status.Interfaces {
		interfaces = append(interfaces, fmt.Sprintf("%s (%s XDP)", attached.Name, attached.XDP))
	}
	fmt.Fprintf(w, "Version:\t%s\n", status.Version)
	fmt.Fprintf(w, "Interfaces:\t%s\n", strings.Join(interfaces, ", "))
	if status.Unready != "" {
		fmt.Fprintf(w, "Not ready:\t%s\n", status.Unready)
	}
	if status.BGP != nil {
		printBGPStatus(w, *status.BGP)
	}
	if status.Cluster != nil {
		var members []string
		for _, member := range status.Cluster.Members {
			members = append(members, fmt.Sprintf("%s (%s)", member.Address, formatMemberState(member)))
		}
		fmt.Fprintf(w, "Cluster:\t%s\n", strings.Join(members, ", "))
	}
	fmt.Fprintf(w, "Flow table:\tcapacity %d flows\n", status.MaxFlows)
	if nat := status.NAT; nat != nil {
		fmt.Fprintf(w, "NAT:\t%d open connections; the busiest backend uses %d of %d ports per SNAT address\n",
			nat.Open, nat.MostPortsUsed, nat.Ports)
	}
	fmt.Fprintf(w, "Drops:\t%s\n", formatNonzeroCounters(status.Drops))
	// Handled counts answered pings, packets punted from XDP to the daemon, and translated NAT replies.
	fmt.Fprintf(w, "Handled:\t%s\n\n", formatNonzeroCounters(status.Handled))
	printServices(w, status.Services)
	if len(status.Notes) > 0 {
		fmt.Fprintln(w)
	}
	printNotes(w, status.Notes)
}

func printBGPStatus(w io.Writer, bgp api.BGP) {
	for _, peer := range bgp.Peers {
		text := fmt.Sprintf("%s, AS %d, %s", peer.Address, peer.ASN, peer.State)
		if peer.GracefulRestart {
			text += ", graceful restart"
		}
		if peer.BFD != "" {
			text += ", BFD " + peer.BFD
		}
		fmt.Fprintf(w, "BGP peer:\t%s\n", text)
	}
	var routes []string
	for _, route := range bgp.Routes[:min(maxPrintedRoutes, len(bgp.Routes))] {
		text := route.VIP.String()
		if route.Demoted {
			// The route has a lower preference, because the VIP has no healthy backend.
			text += " (demoted)"
		}
		routes = append(routes, text)
	}
	if omittedCount := len(bgp.Routes) - maxPrintedRoutes; omittedCount > 0 {
		routes = append(routes, fmt.Sprintf("and %d more, which --json lists", omittedCount))
	}
	fmt.Fprintf(w, "Announced:\t%s\n", cmp.Or(strings.Join(routes, ", "), "nothing"))
}

func formatNonzeroCounters(counters map[string]uint64) string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(counters)) {
		if counters[name] > 0 {
			entries = append(entries, fmt.Sprintf("%s %d", name, counters[name]))
		}
	}
	return cmp.Or(strings.Join(entries, ", "), "none")
}
