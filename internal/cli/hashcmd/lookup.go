package hashcmd

import (
	"bufio"
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
	"github.com/lbctl/lbctl/internal/hashtool/file"
	"github.com/lbctl/lbctl/replica"
)

const outputBufferSize = 64 << 10

// lookupOptions holds the flags of 'lbctl hash lookup'.
type lookupOptions struct {
	algorithm    algorithm.Algorithm
	nodesPath    string
	replicaCount int
	asJSON       bool
}

func newLookupCommand(env *command.Environment) *cobra.Command {
	var options lookupOptions
	cmd := &cobra.Command{
		Use:   "lookup --algorithm NAME --nodes FILE [KEY...]",
		Short: "Print the node of each key",
		Long: `Print KEY<TAB>NODE for each key, with replicas as further columns.
Without KEY arguments, read one key per line from standard input.`,
		Example: `  lbctl hash lookup --algorithm maglev --nodes nodes.txt user:42
  lbctl hash lookup --algorithm ring --nodes nodes.txt --replicas 3 < keys.txt`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, keys []string) error {
			options.asJSON = command.IsJSONRequested(cmd)
			return runLookup(env, options, keys)
		},
	}
	addAlgorithmFlag(cmd, &options.algorithm)
	addNodesFlag(cmd, &options.nodesPath)
	cmd.Flags().IntVar(&options.replicaCount, "replicas", 1,
		"print `N` distinct nodes for each key, spread over the zones")
	command.AddJSONFlag(cmd)
	command.RequireFlags(cmd, "algorithm", "nodes")
	return cmd
}

func (o lookupOptions) validate() error {
	if o.replicaCount < 1 {
		return command.NewUsageError("--replicas is %d; expected at least 1", o.replicaCount)
	}
	if o.replicaCount > 1 && !o.algorithm.SupportsReplicas {
		supportsReplicas := func(candidate algorithm.Algorithm) bool { return candidate.SupportsReplicas }
		return command.NewUsageError("%s maps a key to only one node; for --replicas use one of %s",
			o.algorithm.Name, algorithm.FormatNames(supportsReplicas))
	}
	return nil
}

// runLookup prints the nodes of each of keys, or of each line of standard input if keys is empty.
func runLookup(env *command.Environment, options lookupOptions, keys []string) error {
	if err := options.validate(); err != nil {
		return err
	}
	nodes, err := readNodesFile(options.nodesPath)
	if err != nil {
		return err
	}
	appendOwners, err := newLookupFunc(options.algorithm, nodes, options.replicaCount)
	if err != nil {
		return err
	}
	warnIfWeightsAreIgnored(env.Stderr, options.algorithm, nodes)

	var encoder resultEncoder = &tsvEncoder{nodes: nodes}
	if options.asJSON {
		encoder = newJSONEncoder(nodes)
	}
	output := bufio.NewWriterSize(env.Stdout, outputBufferSize)
	// The buffer is reused, so that a lookup does not allocate.
	ownerBuffer := make([]int, 0, options.replicaCount)
	printResult := func(key []byte) error {
		owners := appendOwners(ownerBuffer, options.algorithm.HashKey(key))
		_, err := output.Write(encoder.appendResult(output.AvailableBuffer(), key, owners))
		return err
	}
	err = visitKeys(keys, flushingReader{input: env.Stdin, output: output}, printResult)
	if err == nil {
		_, err = output.WriteString(encoder.trailer())
	}
	// The results that precede an invalid key are printed too.
	flushErr := output.Flush()
	return cmp.Or(err, flushErr)
}

// visitKeys calls visit for each of keys, or for each line of stdin if keys is empty.
func visitKeys(keys []string, stdin io.Reader, visit func(key []byte) error) error {
	if len(keys) == 0 {
		return file.ForEachKey(stdin, command.StdinName, visit)
	}
	for _, key := range keys {
		if err := visit([]byte(key)); err != nil {
			return err
		}
	}
	return nil
}

// A lookupFunc appends to owners the index of each node that holds a replica of key, the primary first.
type lookupFunc func(owners []int, key consistent.Key) []int

func newLookupFunc(selected algorithm.Algorithm, nodes []consistent.Node, replicaCount int) (lookupFunc, error) {
	picker, err := selected.NewPicker(nodes)
	if err != nil {
		return nil, err
	}
	if replicaCount == 1 {
		return func(owners []int, key consistent.Key) []int { return append(owners, picker.Lookup(key)) }, nil
	}
	placement, err := replica.New(nodes, picker.(consistent.Ranker), replicaCount)
	if err != nil {
		return nil, fmt.Errorf("%w; lower --replicas or add nodes", err)
	}
	return placement.Append, nil
}

// A flushingReader flushes output before each read from input, which may block. A user or a program can therefore
// send one key and wait for its result.
type flushingReader struct {
	input  io.Reader
	output *bufio.Writer
}

func (r flushingReader) Read(buffer []byte) (int, error) {
	if err := r.output.Flush(); err != nil {
		return 0, err
	}
	return r.input.Read(buffer)
}
