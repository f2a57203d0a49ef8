package command

import (
	"bufio"
	"encoding/json"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

const jsonFlag = "json"

// AddJSONFlag adds the flag --json to cmd.
func AddJSONFlag(cmd *cobra.Command) {
	cmd.Flags().Bool(jsonFlag, false, "print JSON")
}

// IsJSONRequested reports whether cmd was run with --json.
func IsJSONRequested(cmd *cobra.Command) bool {
	isRequested, _ := cmd.Flags().GetBool(jsonFlag) // This fails only if cmd has no such flag.
	return isRequested
}

// PrintResult prints result as JSON if cmd was run with --json. Otherwise it calls printText, and aligns the
// tab-separated columns of the text.
func PrintResult[T any](cmd *cobra.Command, result T, printText func(io.Writer, T)) error {
	if IsJSONRequested(cmd) {
		return PrintJSON(cmd.OutOrStdout(), result)
	}
	// Without the buffer, tabwriter makes a system call for each cell.
	buffered := bufio.NewWriter(cmd.OutOrStdout())
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	printText(table, result)
	if err := table.Flush(); err != nil {
		return err
	}
	return buffered.Flush()
}

// PrintJSON writes value to w as indented JSON.
func PrintJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
