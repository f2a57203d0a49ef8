package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/report"
)

// An UnloadResult is the output of 'lbctl unload'.
type UnloadResult struct {
	// Changed is false if nothing was loaded.
	Changed bool `json:"changed"`
}

func newUnloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unload",
		Short: "Stop forwarding: detach the XDP program and free its maps",
		Long: `Stop forwarding: detach the XDP program and free its maps.

Stop the daemon first. The stored spec is kept, and the next 'lbctl run' installs it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			pinDir := getPathFlag(cmd, pinDirFlag)
			wasLoaded, err := loader.Unload(pinDir)
			if err != nil {
				return report.AddRemedy(err)
			}
			return command.PrintResult(cmd, UnloadResult{Changed: wasLoaded}, func(w io.Writer, result UnloadResult) {
				if result.Changed {
					fmt.Fprintln(w, "Forwarding has stopped. The stored spec is kept.")
				} else {
					fmt.Fprintf(w, "Nothing is loaded in %s.\n", pinDir)
				}
			})
		},
	}
	command.AddJSONFlag(cmd)
	return cmd
}
