package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lbctl/lbctl/internal/cli"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
)

// The golden file lists the released commands, flags and defaults, which must not be changed or removed.
func TestCommandsAndFlags(t *testing.T) {
	var lines []string
	// The second environment sets each variable to its own name, so a flag's default reveals which environment
	// variable it reads.
	for _, getenv := range []func(string) string{
		func(string) string { return "" },
		func(name string) string { return "$" + name },
	} {
		root := cli.NewRootCommand(&command.Environment{Getenv: getenv, Version: "v1.0.0"})
		root.InitDefaultCompletionCmd()
		root.InitDefaultVersionFlag()
		lines = append(lines, describeCommand(root)...)
	}
	for _, hashAlgorithm := range algorithm.All() {
		lines = append(lines, "lbctl hash --algorithm value "+hashAlgorithm.Name)
	}
	expectGoldenLines(t, "commands.txt", lines)
}

// describeCommand returns a line for cmd, for each of its flags and their shorthands, and for its subcommands.
func describeCommand(cmd *cobra.Command) []string {
	lines := []string{cmd.CommandPath()}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		name := cmd.CommandPath() + " --" + flag.Name
		lines = append(lines, fmt.Sprintf("%s %s default %q", name, describeFlagKind(flag), flag.DefValue))
		if flag.Shorthand != "" {
			lines = append(lines, name+" shorthand -"+flag.Shorthand)
		}
		if cmd.PersistentFlags().Lookup(flag.Name) != nil {
			lines = append(lines, name+" is inherited by subcommands")
		}
	})
	for _, subcommand := range cmd.Commands() {
		lines = append(lines, describeCommand(subcommand)...)
	}
	return lines
}

func describeFlagKind(flag *pflag.Flag) string {
	switch {
	case flag.NoOptDefVal != "":
		return "boolean"
	case strings.HasSuffix(flag.Value.Type(), "Slice"):
		return "list"
	default:
		return "value"
	}
}
