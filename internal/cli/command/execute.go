package command

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

// The exit statuses of lbctl.
const (
	ExitSuccess = 0
	ExitFailure = 1
	ExitUsage   = 2
)

// A UsageError is an error in the command line. It results in [ExitUsage].
type UsageError struct {
	Cause error
}

func (e UsageError) Error() string { return e.Cause.Error() }
func (e UsageError) Unwrap() error { return e.Cause }

// NewUsageError returns a [UsageError] with a message that is formatted as by [fmt.Errorf].
func NewUsageError(format string, args ...any) error {
	return UsageError{Cause: fmt.Errorf(format, args...)}
}

// Execute parses args with the command tree at root, runs the selected command, prints any error, and returns the
// exit status.
func Execute(ctx context.Context, env *Environment, root *cobra.Command, args []string) int {
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.SetArgs(args)
	root.SetIn(env.Stdin)
	root.SetOut(env.Stdout)
	root.SetErr(env.Stderr)

	// Cobra's parsing errors have no type, so every error before the end of this hook counts as a usage error.
	isCommandLineValid := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		isCommandLineValid = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return ExitSuccess
	}
	fmt.Fprintln(env.Stderr, "lbctl:", err)
	if _, isUsageError := errors.AsType[UsageError](err); isUsageError || !isCommandLineValid {
		fmt.Fprintf(env.Stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return ExitUsage
	}
	return ExitFailure
}

// NewParent returns a command that only holds subcommands. Running it without a subcommand is a usage error.
func NewParent(name, summary string, subcommands ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{
		Use:                        name,
		Short:                      summary,
		SuggestionsMinimumDistance: 2,
		Args:                       rejectUnknownSubcommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SetOut(cmd.ErrOrStderr())
			if err := cmd.Help(); err != nil {
				return err
			}
			return NewUsageError("a command is needed")
		},
	}
	parent.AddCommand(subcommands...)
	return parent
}

func rejectUnknownSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if suggestions := cmd.SuggestionsFor(args[0]); len(suggestions) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %q?", args[0], suggestions[0])
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// RequireFlags marks the named flags of cmd as required.
func RequireFlags(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}
