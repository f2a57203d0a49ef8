package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/spec"
)

// untrackedFlowsNote explains why the list may be incomplete. A slot is an entry of a service's hash table, and its
// owner is a backend. A slot is settled if all its flows go to that backend, so that no flow needs a flow table entry.
const untrackedFlowsNote = "connections in settled slots have no entry and are not listed, unless their service " +
	"has tracking always or mode nat; 'lbctl explain' shows the backend of any connection"

// flowRowFormat has fixed column widths, because aligning the columns would need all rows in memory.
const flowRowFormat = "%-25s %-22s %-16s %-11s %s\n"

func newFlowsCommand(env *command.Environment) *cobra.Command {
	var query api.FlowQuery
	cmd := &cobra.Command{
		Use:   "flows [SERVICE]",
		Short: "List the tracked flows",
		Long: `List the tracked flows, in no particular order.

Not every connection is tracked. lbctl tracks flows in slots whose owner changed
recently, and all flows of services that have tracking always (the default for
UDP) or mode nat.`,
		Example: "  lbctl flows web --backend 192.0.2.7 --state open",
		RunE: func(cmd *cobra.Command, _ []string) error {
			printFlows := printFlowTable
			noteOutput := env.Stdout
			if command.IsJSONRequested(cmd) {
				printFlows = printFlowArray
				noteOutput = env.Stderr
			}
			buffered := bufio.NewWriter(env.Stdout)
			listErr := printFlows(cmd.Context(), buffered, newClient(env, cmd), query)
			// The rows that precede a failure are printed too.
			flushErr := buffered.Flush()
			if listErr != nil || flushErr != nil {
				return errors.Join(listErr, flushErr)
			}
			printNotes(noteOutput, []string{untrackedFlowsNote})
			return nil
		},
	}
	addTrafficFilter(env, cmd, &query.Filter)
	stateUsage := fmt.Sprintf("only flows in this `state`: one of %s", api.FlowStates)
	cmd.Flags().Func("state", stateUsage, func(text string) (err error) {
		query.State, err = spec.ParseChoice(text, api.FlowStates)
		return err
	})
	cmd.Flags().UintVar(&query.Limit, "limit", 0, "list at most this `number` of flows (default all)")
	command.AddJSONFlag(cmd)
	return cmd
}

func printFlowTable(ctx context.Context, w io.Writer, client command.Client, query api.FlowQuery) error {
	rowCount := 0
	err := client.Flows(ctx, query, func(flow api.Flow) error {
		if rowCount == 0 {
			fmt.Fprintf(w, flowRowFormat, "TO", "CLIENT", "BACKEND", "STATE", "EXPIRES")
		}
		rowCount++
		destination := netip.AddrPortFrom(flow.Service.VIP, flow.Port).String() + "/" + flow.Service.Protocol.String()
		expiry := flow.ExpiresIn.String() + formatNATTranslation(flow)
		_, err := fmt.Fprintf(w, flowRowFormat, destination, flow.Client, flow.Backend, flow.State, expiry)
		return err
	})
	if err == nil && rowCount == 0 {
		fmt.Fprintln(w, "No tracked flows.")
	}
	return err
}

// printFlowArray streams the flows as one JSON array. After an error it leaves the array unterminated, so that a
// parser does not accept a partial list.
func printFlowArray(ctx context.Context, w io.Writer, client command.Client, query api.FlowQuery) error {
	separator := "[\n"
	terminator := "[]\n"
	err := client.Flows(ctx, query, func(flow api.Flow) error {
		encoded, err := json.Marshal(flow)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(w, "%s  %s", separator, encoded)
		separator = ",\n"
		terminator = "\n]\n"
		return err
	})
	if err == nil {
		fmt.Fprint(w, terminator)
	}
	return err
}

// formatNATTranslation returns a suffix with the flow's addresses as the backend sees them, or "" outside mode nat.
func formatNATTranslation(flow api.Flow) string {
	if !flow.Source.IsValid() {
		return ""
	}
	return fmt.Sprintf(" (translated to %s > %s)", flow.Source, netip.AddrPortFrom(flow.Backend.Addr, flow.BackendPort))
}
