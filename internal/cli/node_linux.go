package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
)

func newNodeCommand(env *command.Environment) *cobra.Command {
	return command.NewParent("node", "Drain or enable this balancer",
		newNodeChangeCommand(env, api.NodeChange{Drained: true}, "drain",
			"Withdraw this balancer's routes until it is enabled; it still forwards packets that arrive"),
		newNodeChangeCommand(env, api.NodeChange{Drained: false}, "enable", "Announce this balancer's routes again"))
}

func newNodeChangeCommand(env *command.Environment, change api.NodeChange, name, summary string) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: summary, Args: cobra.NoArgs}
	addDryRunFlag(cmd, &change.DryRun)
	sendChange := func(ctx context.Context, client command.Client, _ []string) (api.NodeResult, error) {
		return client.SetNode(ctx, change)
	}
	setRequestHandler(env, cmd, sendChange, printNodeResult)
	return cmd
}

func printNodeResult(w io.Writer, result api.NodeResult) {
	state := "in service"
	if result.Drained {
		state = "drained"
	}
	if result.Changed {
		fmt.Fprintf(w, "This balancer is now %s.\n", state)
	} else {
		fmt.Fprintf(w, "This balancer is already %s.\n", state)
	}
	printNotes(w, result.Notes)
	printDryRunNotice(w, result.DryRun)
}
