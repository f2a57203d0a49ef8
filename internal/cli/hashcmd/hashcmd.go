// Package hashcmd implements 'lbctl hash', whose subcommands map keys to nodes and compare consistent hashing
// algorithms. They need no daemon, and run on every operating system.
package hashcmd

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
	"github.com/lbctl/lbctl/internal/hashtool/analysis"
)

// progressInterval is the minimum time between progress messages.
const progressInterval = 2 * time.Second

// NewCommand returns the command 'hash' with its subcommands.
func NewCommand(env *command.Environment) *cobra.Command {
	return command.NewParent("hash", "Map keys to nodes, and compare the hashing algorithms",
		newLookupCommand(env), newAnalyzeCommand(env), newDiffCommand(env), newRouteCommand())
}

// warnIfWeightsAreIgnored writes a note to w if the nodes have unequal weights and the selected algorithm ignores
// weights.
func warnIfWeightsAreIgnored(w io.Writer, selected algorithm.Algorithm, nodes []consistent.Node) {
	// The method Live considers only the nodes whose weight is above 0.
	_, areWeightsEqual := consistent.WeightsOf(nodes).Live()
	if selected.IgnoresWeights && !areWeightsEqual {
		fmt.Fprintf(w, "note: %s assigns each node one identifier, regardless of its weight\n", selected.Name)
	}
}

// newProgressPrinter returns a callback that writes the current step to w, at most once per interval.
func newProgressPrinter(w io.Writer, interval time.Duration) analysis.ProgressFunc {
	startTime := time.Now()
	lastPrintTime := startTime
	return func(step string) {
		if now := time.Now(); now.Sub(lastPrintTime) >= interval {
			fmt.Fprintf(w, "[%.0fs] %s\n", now.Sub(startTime).Seconds(), step)
			lastPrintTime = now
		}
	}
}
