package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
)

func newExplainCommand(env *command.Environment) *cobra.Command {
	var query api.ExplainQuery
	cmd := &cobra.Command{
		Use:   "explain SERVICE CLIENT_ADDR:PORT",
		Short: "Show which backend receives a client's packets, and why",
		Long: `Show which backend receives a client's packets, and why.

The XDP program computes the answer from the live maps. The flow need not exist,
and the query changes no state and no counter.`,
		Example: `  lbctl explain web 198.51.100.7:40000
  lbctl explain '[2001:db8::1]:*' '[2001:db8:c::7]:40000' --port 8080`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: newServiceCompleter(env),
	}
	cmd.Flags().Uint16Var(&query.Port, "port", 0, "the destination `port`, for a service on a port range")
	cmd.Flags().BytesHexVar(&query.ConnectionID, "connection-id", nil,
		"the destination connection ID in `hex`, for a service with affinity quic")
	explainFlow := func(ctx context.Context, client command.Client, args []string) (api.Explanation, error) {
		source, err := netip.ParseAddrPort(args[1])
		if err != nil {
			return api.Explanation{}, command.NewUsageError(
				"client %q: expected an address and a port, like 198.51.100.7:40000 or [2001:db8::7]:40000", args[1])
		}
		query.Service = args[0]
		query.Client = source
		return client.Explain(ctx, query)
	}
	setRequestHandler(env, cmd, explainFlow, printExplanation)
	return cmd
}

func printExplanation(w io.Writer, explanation api.Explanation) {
	service := explanation.Service
	destination := netip.AddrPortFrom(service.VIP, explanation.Port)
	fmt.Fprintf(w, "Flow:\t%s to %s/%s\n", explanation.Client, destination, service.Protocol)
	fmt.Fprintf(w, "Service:\t%s, mode %s\n", cmp.Or(explanation.ServiceName, service.String()), explanation.Mode)
	printAdmission(w, explanation)
	fmt.Fprintf(w, "Slot:\t%s\n", formatSlot(explanation))
	fmt.Fprintf(w, "Entry:\t%s\n", formatFlowEntry(explanation.Entry))

	syn := explanation.SYN
	if syn == nil || syn.Backend == explanation.Backend && syn.Reason == explanation.Reason {
		printDecision(w, "Any packet", explanation.Decision)
		return
	}
	printDecision(w, "Open connection", explanation.Decision)
	printDecision(w, "New connection", *syn)
}

// printAdmission prints the result of the source filter, and the rate limits.
func printAdmission(w io.Writer, explanation api.Explanation) {
	// If the filter drops the client, explanation.Reason already has the same text.
	if explanation.Filter != "" && explanation.Filter != explanation.Reason {
		fmt.Fprintf(w, "Filter:\t%s\n", explanation.Filter)
	}
	if explanation.ClientRate != 0 {
		fmt.Fprintf(w, "Limit:\t%d new connections a second from this client\n", explanation.ClientRate)
	}
	if explanation.ServiceRate != 0 {
		fmt.Fprintf(w, "Limit:\t%d new connections a second from all clients\n", explanation.ServiceRate)
	}
}

// formatSlot describes the hash table entry, or slot, that the flow hashes to. Its owner is the backend for new
// connections. After a change of owner, existing connections go to the previous owner until the duration
// explanation.AdoptingFor has elapsed.
func formatSlot(explanation api.Explanation) string {
	owner := "with no owner"
	if explanation.Owner.IsValid() {
		owner = "owned by " + explanation.Owner.String()
	}
	text := fmt.Sprintf("%d, %s, %s", explanation.Slot, explanation.SlotState, owner)
	if explanation.Previous.IsValid() {
		text += fmt.Sprintf("; its previous owner is %s for %s more", explanation.Previous, explanation.AdoptingFor)
	}
	return text
}

func formatFlowEntry(entry *api.Flow) string {
	if entry == nil {
		return "none"
	}
	return fmt.Sprintf("%s, %s%s; it expires after %s without a packet",
		entry.Backend, entry.State, formatNATTranslation(*entry), entry.ExpiresIn)
}

func printDecision(w io.Writer, packetKind string, decision api.Decision) {
	backend := decision.Details
	outcome := "goes to " + decision.Backend.String()
	if decision.Drop != "" {
		outcome = "is dropped as " + decision.Drop
	} else if backend != nil {
		outcome += fmt.Sprintf(" (%s)", backend.State)
	}
	fmt.Fprintf(w, "\n%s %s\n  Reason:\t%s\n", packetKind, outcome, decision.Reason)
	if backend != nil && decision.Drop == "" {
		fmt.Fprintf(w, "  Next hop:\t%s\n", formatNextHop(*backend))
	}
	if backend != nil && backend.Problem != "" {
		fmt.Fprintf(w, "  Problem:\t%s\n", backend.Problem)
	}
}
