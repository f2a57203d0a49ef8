package hashcmd

import (
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
	"github.com/lbctl/lbctl/internal/hashtool/analysis"
	"github.com/lbctl/lbctl/internal/hashtool/report"
)

// diffOptions holds the flags of 'lbctl hash diff'.
type diffOptions struct {
	algorithm    algorithm.Algorithm
	oldNodesPath string
	newNodesPath string
	maxRows      int
	keys         keyOptions
}

func newDiffCommand(env *command.Environment) *cobra.Command {
	var options diffOptions
	cmd := &cobra.Command{
		Use:               "diff --algorithm NAME --nodes FILE --to FILE",
		Short:             "Show how many keys a change of the nodes moves, and between which nodes",
		Example:           "  lbctl hash diff --algorithm ring --nodes today.txt --to planned.txt --keys keys.txt",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return runDiff(env, cmd, options) },
	}
	addAlgorithmFlag(cmd, &options.algorithm)
	addNodesFlag(cmd, &options.oldNodesPath)
	cmd.Flags().StringVar(&options.newNodesPath, "to", "", "`FILE` with the nodes after the change")
	cmd.Flags().IntVar(&options.maxRows, "top", 20, "show the `N` largest rows of each table")
	options.keys.addFlags(cmd)
	command.AddJSONFlag(cmd)
	command.RequireFlags(cmd, "algorithm", "nodes", "to")
	return cmd
}

func runDiff(env *command.Environment, cmd *cobra.Command, options diffOptions) error {
	if options.maxRows < 1 {
		return command.NewUsageError("--top is %d; expected at least 1", options.maxRows)
	}
	keys, err := options.keys.newKeySource(env)
	if err != nil {
		return err
	}
	oldNodes, err := readNodesFile(options.oldNodesPath)
	if err != nil {
		return err
	}
	newNodes, err := readNodesFile(options.newNodesPath)
	if err != nil {
		return err
	}
	warnIfWeightsAreIgnored(env.Stderr, options.algorithm, slices.Concat(oldNodes, newNodes))
	printProgress := newProgressPrinter(env.Stderr, progressInterval)
	difference, err := analysis.ComparePools(options.algorithm, oldNodes, newNodes, keys, printProgress)
	if err != nil {
		return err
	}
	return command.PrintResult(cmd, difference, func(w io.Writer, difference *analysis.Difference) {
		report.WriteDifference(w, difference, options.maxRows)
	})
}
