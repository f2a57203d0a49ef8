package hashcmd

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
	"github.com/lbctl/lbctl/internal/hashtool/analysis"
	"github.com/lbctl/lbctl/internal/hashtool/file"
	"github.com/lbctl/lbctl/internal/hashtool/report"
)

// analyzeOptions holds the flags of 'lbctl hash analyze'.
type analyzeOptions struct {
	algorithmNames []string
	nodesPath      string
	nodeCount      int
	failedNode     string
	htmlPath       string
	keys           keyOptions
}

func newAnalyzeCommand(env *command.Environment) *cobra.Command {
	var options analyzeOptions
	cmd := &cobra.Command{
		Use:   "analyze --nodes FILE|--count N",
		Short: "Compare the algorithms on your nodes and keys",
		Long: `Compare the algorithms on balance, monotonicity, spread, load and smoothness. Also
show which nodes receive a failed node's keys, the effect on cache hit ratios, and
each algorithm's time and memory.`,
		Example: `  lbctl hash analyze --count 10 --html report.html
  lbctl hash analyze --algorithm ring:20,ring:200,maglev --nodes nodes.txt --keys keys.txt`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return runAnalyze(env, cmd, options) },
	}
	flags := cmd.Flags()
	flags.StringSliceVarP(&options.algorithmNames, "algorithm", "a", listDefaultAlgorithms(),
		"comma-separated `NAMES` to compare; ring:POINTS and maglev:SLOTS set a size")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("algorithm", completeAlgorithm))
	addNodesFlag(cmd, &options.nodesPath)
	flags.IntVar(&options.nodeCount, "count", 0, "without --nodes, use the nodes node-1 to node-`N`")
	flags.StringVar(&options.failedNode, "fail", "", "the `NODE` that fails (default the middle one)")
	flags.StringVar(&options.htmlPath, "html", "", "also write an HTML report with charts to `FILE`")
	options.keys.addFlags(cmd)
	command.AddJSONFlag(cmd)
	cmd.MarkFlagsOneRequired("nodes", "count")
	cmd.MarkFlagsMutuallyExclusive("nodes", "count")
	return cmd
}

// listDefaultAlgorithms returns every algorithm, and "ring:1", a hash ring with one virtual node per node, whose
// imbalance shows why a ring needs many virtual nodes.
func listDefaultAlgorithms() []string {
	var names []string
	for _, candidate := range algorithm.All() {
		if candidate.Name == "ring" {
			names = append(names, "ring:1")
		}
		names = append(names, candidate.Name)
	}
	return names
}

func runAnalyze(env *command.Environment, cmd *cobra.Command, options analyzeOptions) error {
	algorithms, err := parseAlgorithms(options.algorithmNames)
	if err != nil {
		return err
	}
	keys, err := options.keys.newKeySource(env)
	if err != nil {
		return err
	}
	var nodes []consistent.Node
	if cmd.Flags().Changed("count") {
		nodes, err = generateNodes(options.nodeCount)
	} else {
		nodes, err = readNodesFile(options.nodesPath)
	}
	if err != nil {
		return err
	}
	for _, selected := range algorithms {
		warnIfWeightsAreIgnored(env.Stderr, selected, nodes)
	}
	config := analysis.Config{
		Algorithms:     algorithms,
		Nodes:          nodes,
		Keys:           keys,
		FailedNode:     options.failedNode,
		ReportProgress: newProgressPrinter(env.Stderr, progressInterval),
	}
	results, err := analysis.Run(config)
	if err != nil {
		return err
	}
	// The tables are printed first, so that an invalid --html path does not lose the results of a long run.
	if err := command.PrintResult(cmd, results, report.WriteText); err != nil {
		return err
	}
	if options.htmlPath == "" {
		return nil
	}
	var page bytes.Buffer
	if err := report.WriteHTML(&page, config, results); err != nil {
		return err
	}
	if err := os.WriteFile(options.htmlPath, page.Bytes(), 0o666); err != nil {
		return fmt.Errorf("write HTML report: %w", err)
	}
	return nil
}

// parseAlgorithms parses names, and removes duplicates.
func parseAlgorithms(names []string) ([]algorithm.Algorithm, error) {
	if len(names) == 0 {
		return nil, command.NewUsageError("--algorithm is empty; expected one or more of %s",
			algorithm.FormatNames(nil))
	}
	var algorithms []algorithm.Algorithm
	for _, name := range names {
		parsed, err := algorithm.Parse(name)
		if err != nil {
			return nil, command.UsageError{Cause: err}
		}
		if !slices.ContainsFunc(algorithms, func(other algorithm.Algorithm) bool { return other.Name == parsed.Name }) {
			algorithms = append(algorithms, parsed)
		}
	}
	return algorithms, nil
}

func generateNodes(count int) ([]consistent.Node, error) {
	if count < 2 || count > file.MaxNodes {
		return nil, command.NewUsageError("--count is %d; expected 2 to %d", count, file.MaxNodes)
	}
	names := make([]string, count)
	for index := range names {
		names[index] = "node-" + strconv.Itoa(index+1)
	}
	return consistent.Nodes(names...), nil
}
