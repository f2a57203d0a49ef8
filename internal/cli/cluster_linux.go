package cli

import (
	"cmp"
	"context"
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

func newClusterCommand(env *command.Environment) *cobra.Command {
	statusCommand := &cobra.Command{
		Use:   "status",
		Short: "Show each balancer's version and table fingerprints, and any disagreement",
		Args:  cobra.NoArgs,
	}
	setRequestHandler(env, statusCommand, getClusterStatus, printClusterStatus)
	return command.NewParent("cluster", "Inspect the balancers that synchronize their state", statusCommand)
}

func getClusterStatus(ctx context.Context, client command.Client, _ []string) (*api.Cluster, error) {
	status, err := client.Status(ctx)
	if err != nil {
		return nil, err
	}
	if status.Cluster == nil {
		return nil, errors.New("this balancer is not in a cluster; add a cluster section to its --config file")
	}
	return status.Cluster, nil
}

func printClusterStatus(w io.Writer, cluster *api.Cluster) {
	fmt.Fprintln(w, "BALANCER\tSTATE\tVERSION\tFLOWS SENT\tRECEIVED\tBYTES SENT\tRECEIVED")
	for _, member := range cluster.Members {
		fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%d\t%d\t%d\n",
			member.Address, formatMemberState(member), cmp.Or(member.Version, "-"),
			member.FlowsSent, member.FlowsReceived, member.BytesSent, member.BytesReceived)
	}
	fmt.Fprintln(w)
	printFingerprints(w, cluster.Members)
	fmt.Fprintln(w)
	if len(cluster.Disagreements) == 0 {
		fmt.Fprintln(w, "The connected balancers agree on every table.")
	} else {
		fmt.Fprintln(w, "The balancers disagree on:", strings.Join(cluster.Disagreements, ", "))
	}
}

// printFingerprints prints a table with a row for each service and a column for each member. A fingerprint is a
// digest of the service's hash table, so members with equal fingerprints send each flow to the same backend.
func printFingerprints(w io.Writer, members []api.Member) {
	var services []string
	fmt.Fprint(w, "SERVICE")
	for _, member := range members {
		fmt.Fprint(w, "\t", member.Address)
		services = slices.AppendSeq(services, maps.Keys(member.Fingerprints))
	}
	fmt.Fprintln(w)
	slices.Sort(services)
	for _, service := range slices.Compact(services) {
		fmt.Fprint(w, service)
		for _, member := range members {
			fmt.Fprint(w, "\t", cmp.Or(member.Fingerprints[service], "-"))
		}
		fmt.Fprintln(w)
	}
}

func formatMemberState(member api.Member) string {
	state := "disconnected"
	if member.Self {
		state = "self"
	} else if member.Connected {
		state = "connected"
	}
	if member.Drained {
		state += ", drained"
	}
	return state
}
