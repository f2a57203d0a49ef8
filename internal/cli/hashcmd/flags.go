package hashcmd

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
	"github.com/lbctl/lbctl/internal/hashtool/analysis"
	"github.com/lbctl/lbctl/internal/hashtool/file"
)

// addAlgorithmFlag adds the flag --algorithm, for a command that takes one algorithm.
func addAlgorithmFlag(cmd *cobra.Command, selected *algorithm.Algorithm) {
	usage := "the algorithm's `NAME`: one of " + algorithm.FormatNames(nil)
	cmd.Flags().FuncP("algorithm", "a", usage, func(text string) (err error) {
		*selected, err = algorithm.Parse(text)
		return err
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("algorithm", completeAlgorithm))
}

// completeAlgorithm completes the last element of a comma-separated list of algorithms.
func completeAlgorithm(_ *cobra.Command, _ []string, input string) ([]cobra.Completion, cobra.ShellCompDirective) {
	precedingElements := input[:strings.LastIndex(input, ",")+1]
	var completions []cobra.Completion
	for _, candidate := range algorithm.All() {
		if completed := precedingElements + candidate.Name; strings.HasPrefix(completed, input) {
			completions = append(completions, cobra.CompletionWithDesc(completed, candidate.Summary))
		}
	}
	return completions, cobra.ShellCompDirectiveNoFileComp
}

func addNodesFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "nodes", "", "`FILE` with one node per line: NAME [weight=N] [zone=Z]")
}

func readNodesFile(path string) ([]consistent.Node, error) {
	input, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read nodes: %w", err)
	}
	defer input.Close()
	return file.ReadNodes(input, path)
}

// keyOptions holds the flags that select the keys to hash.
type keyOptions struct {
	// path is the file of keys. If it is empty, generatedCount keys are generated.
	path           string
	generatedCount int
}

func (o *keyOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.path, "keys", "", "`FILE` with one key per line, or - for standard input")
	cmd.Flags().IntVar(&o.generatedCount, "key-count", 1_000_000, "without --keys, use the keys key-1 to key-`N`")
	cmd.MarkFlagsMutuallyExclusive("keys", "key-count")
}

// newKeySource returns a function that iterates over the selected keys.
func (o *keyOptions) newKeySource(env *command.Environment) (analysis.KeySource, error) {
	if o.generatedCount < 1 {
		return nil, command.NewUsageError("--key-count is %d; expected at least 1", o.generatedCount)
	}
	if o.path == "" {
		return analysis.GenerateKeys(o.generatedCount), nil
	}
	return func(visit func(key []byte) error) error {
		input, name, err := env.OpenInput(o.path)
		if err != nil {
			return fmt.Errorf("read keys: %w", err)
		}
		defer input.Close()
		return file.ForEachKey(input, name, visit)
	}, nil
}
