package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/config/ipvsadm"
)

func newImportCommand(env *command.Environment) *cobra.Command {
	return command.NewParent("import", "Convert another load balancer's rules to a services file",
		newImportIPVSCommand(env))
}

func newImportIPVSCommand(env *command.Environment) *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "ipvsadm [-f FILE]",
		Short: "Convert the output of 'ipvsadm-save -n' to a services file",
		Long: `Convert the output of 'ipvsadm-save -n' to a services file.

The file is written to standard output. Rules and options that have no equivalent
are listed on standard error, and in comments at the top of the file. Services get
the default health check, because IPVS has none.`,
		Example: "  ipvsadm-save -n | lbctl import ipvsadm > services.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return importIPVSRules(env, path, command.IsJSONRequested(cmd))
		},
	}
	cmd.Flags().StringVarP(&path, "file", "f", "-", "the `file` of rules, or - for standard input")
	command.AddJSONFlag(cmd)
	return cmd
}

func importIPVSRules(env *command.Environment, path string, asJSON bool) error {
	input, name, err := env.OpenInput(path)
	if err != nil {
		return err
	}
	defer input.Close()
	services, notes, err := ipvsadm.Import(input, name)
	if err != nil {
		return err
	}
	var warnings, comments strings.Builder
	for _, note := range notes {
		fmt.Fprintf(&warnings, "note: %s\n", note)
		fmt.Fprintf(&comments, "# ipvsadm %s\n", note)
	}
	fmt.Fprint(env.Stderr, warnings.String())
	// Applying a file without services would remove every service.
	if len(services) == 0 {
		return fmt.Errorf("%s: no service has an equivalent, so no file was written", name)
	}
	if asJSON {
		return config.WriteJSON(env.Stdout, services)
	}
	fmt.Fprint(env.Stdout, comments.String())
	return config.WriteYAML(env.Stdout, services)
}
