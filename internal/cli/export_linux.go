package cli

import (
	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/config"
)

func newExportCommand(env *command.Environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "export",
		Short:   "Print the services as a file for 'lbctl apply'",
		Example: "  lbctl export > services.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			services, err := newClient(env, cmd).Spec(cmd.Context())
			if err != nil {
				return err
			}
			if command.IsJSONRequested(cmd) {
				return config.WriteJSON(env.Stdout, services)
			}
			return config.WriteYAML(env.Stdout, services)
		},
	}
	command.AddJSONFlag(cmd)
	return cmd
}
