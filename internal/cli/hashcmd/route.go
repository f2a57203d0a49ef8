package hashcmd

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/chord"
	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/cli/command"
)

// A chordRoute is the output of 'lbctl hash route'.
type chordRoute struct {
	Key      string `json:"key"`
	KeyID    string `json:"key_id"`
	Owner    string `json:"owner"`
	HopCount int    `json:"hops"`
	// Path lists the visited nodes, from the start node to the owner.
	Path []visitedNode `json:"path"`
}

type visitedNode struct {
	Node string `json:"node"`
	ID   string `json:"id"`
	// Via is the routing table entry that led to the node: "start", "successor" or "finger N".
	Via string `json:"via"`
}

func newRouteCommand() *cobra.Command {
	var nodesPath, startName string
	cmd := &cobra.Command{
		Use:               "route --nodes FILE --from NODE KEY",
		Short:             "Trace a Chord lookup hop by hop",
		Example:           "  lbctl hash route --nodes nodes.txt --from cache-1 user:42",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			nodes, err := readNodesFile(nodesPath)
			if err != nil {
				return err
			}
			startIndex := slices.IndexFunc(nodes, func(node consistent.Node) bool {
				return node.Name == startName && node.Weight > 0
			})
			if startIndex < 0 {
				return fmt.Errorf("%s has no node %q with a weight above 0; set --from to a node in that file",
					nodesPath, startName)
			}
			route, err := traceChordRoute(nodes, startIndex, args[0])
			if err != nil {
				return err
			}
			return command.PrintResult(cmd, route, printChordRoute)
		},
	}
	addNodesFlag(cmd, &nodesPath)
	cmd.Flags().StringVar(&startName, "from", "", "the `NODE` that starts the lookup")
	command.AddJSONFlag(cmd)
	command.RequireFlags(cmd, "nodes", "from")
	return cmd
}

func traceChordRoute(nodes []consistent.Node, startIndex int, key string) (chordRoute, error) {
	ring, err := chord.New(nodes, chord.Options{})
	if err != nil {
		return chordRoute{}, err
	}
	keyID := ring.KeyID(consistent.String(key))
	hops, err := ring.Route(startIndex, keyID)
	if err != nil {
		return chordRoute{}, err
	}
	newVisitedNode := func(index int, via string) visitedNode {
		return visitedNode{Node: nodes[index].Name, ID: formatChordID(ring.NodeID(index)), Via: via}
	}
	path := []visitedNode{newVisitedNode(startIndex, "start")}
	for _, hop := range hops {
		via := "successor"
		if hop.Finger != 0 {
			via = fmt.Sprintf("finger %d", hop.Finger)
		}
		path = append(path, newVisitedNode(hop.Node, via))
	}
	owner := nodes[ring.Successor(keyID)]
	return chordRoute{Key: key, KeyID: formatChordID(keyID), Owner: owner.Name, HopCount: len(hops), Path: path}, nil
}

// formatChordID returns id in hexadecimal. IDs are strings in JSON, because many parsers round 64-bit numbers.
func formatChordID(id chord.ID) string { return fmt.Sprintf("%016x", id) }

func printChordRoute(w io.Writer, route chordRoute) {
	fmt.Fprintln(w, "HOP\tNODE\tID\tVIA")
	for hopNumber, visited := range route.Path {
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\n", hopNumber, visited.Node, visited.ID, visited.Via)
	}
	fmt.Fprintf(w, "\nKey %q has ID %s and belongs to %s\n", route.Key, route.KeyID, route.Owner)
}
