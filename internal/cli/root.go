// Package cli implements the lbctl command line. The commands that manage a balancer exist only on Linux.
package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/cli/hashcmd"
)

// Run runs one command line, without the program name, and returns its exit status.
func Run(ctx context.Context, env *command.Environment, args []string) int {
	return command.Execute(ctx, env, NewRootCommand(env), args)
}

// NewRootCommand returns the tree of all commands.
func NewRootCommand(env *command.Environment) *cobra.Command {
	root := command.NewParent("lbctl", "A layer-4 load balancer that preserves connections when backends change")
	root.Version = env.Version
	addBalancerCommands(root, env)
	addHelpGroup(root, "Services files (no daemon needed):",
		newValidateCommand(env), newSchemaCommand(env), newImportCommand(env))
	addHelpGroup(root, "Consistent hashing (no daemon needed):", hashcmd.NewCommand(env))
	addPackagingCommands(root)
	return root
}

// addHelpGroup adds commands to root, and lists them under title in the output of --help.
func addHelpGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}
