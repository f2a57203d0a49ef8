package cli

import (
	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/config"
)

func newSchemaCommand(env *command.Environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of a services file, for editors",
		Example: "  lbctl schema > lbctl.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return command.PrintJSON(env.Stdout, config.ServicesSchema())
		},
	}
	// The output is always JSON. The flag is accepted because every command that prints a result has it.
	command.AddJSONFlag(cmd)
	return cmd
}
