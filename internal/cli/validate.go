package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/config"
)

// A validationResult counts the contents of a valid services file.
type validationResult struct {
	BackendCount int `json:"backends"`
	ServiceCount int `json:"services"`
}

func newValidateCommand(env *command.Environment) *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "validate -f FILE",
		Short: "Check a services file",
		Long: `Check a services file. This needs neither a daemon nor root.

Use 'lbctl apply --dry-run' for the checks that depend on the balancer's network
and on its current services.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := readServicesFile(env, path)
			if err != nil {
				return err
			}
			result := validationResult{ServiceCount: len(file.Services)}
			for _, service := range file.Services {
				result.BackendCount += len(service.Backends)
			}
			return command.PrintResult(cmd, result, printValidationResult)
		},
	}
	addServicesFileFlag(cmd, &path)
	command.AddJSONFlag(cmd)
	return cmd
}

func printValidationResult(w io.Writer, result validationResult) {
	fmt.Fprintf(w, "Valid: %s with %s.\n",
		formatCount(result.ServiceCount, "service"), formatCount(result.BackendCount, "backend"))
}

// formatCount returns count followed by noun, in the plural unless count is 1.
func formatCount(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
}

func addServicesFileFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVarP(path, "file", "f", "", "the services `file`, in YAML or JSON, or - for standard input")
	command.RequireFlags(cmd, "file")
	cobra.CheckErr(cmd.MarkFlagFilename("file", "yaml", "yml", "json"))
}

func readServicesFile(env *command.Environment, path string) (*config.ServicesFile, error) {
	input, name, err := env.OpenInput(path)
	if err != nil {
		return nil, err
	}
	defer input.Close()
	return config.ReadServices(input, name)
}
