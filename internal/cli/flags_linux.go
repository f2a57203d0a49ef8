package cli

import (
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/spec"
)

// addOptionalFlag adds a flag that stores a pointer to its parsed value in *target. *target stays nil if the flag
// is absent, which tells the daemon to leave the setting unchanged.
func addOptionalFlag[T any](cmd *cobra.Command, target **T, name string, parse func(string) (T, error), usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		value, err := parse(text)
		*target = &value
		return err
	})
}

// addOptionalBoolFlag adds an optional flag that may be written as --name, --name=true or --name=false.
func addOptionalBoolFlag(cmd *cobra.Command, target **bool, name, usage string) {
	cmd.Flags().BoolFunc(name, usage, func(text string) error {
		value, err := strconv.ParseBool(text)
		*target = &value
		return err
	})
}

// addOptionalEnumFlag adds an optional flag whose value is one of choices, with shell completion.
func addOptionalEnumFlag[T ~string](cmd *cobra.Command, target **T, name string, choices []T, usage string) {
	addOptionalFlag(cmd, target, name, func(text string) (T, error) { return spec.ParseChoice(text, choices) }, usage)
	var completions []string
	for _, choice := range choices {
		completions = append(completions, string(choice))
	}
	complete := cobra.FixedCompletions(completions, cobra.ShellCompDirectiveNoFileComp)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, complete))
}

func addDryRunFlag(cmd *cobra.Command, dryRun *bool) {
	cmd.Flags().BoolVar(dryRun, "dry-run", false, "print the effect of the change without making it")
}

func addForceFlag(cmd *cobra.Command, force *bool) {
	cmd.Flags().BoolVar(force, "force", false, "allow settings that cut a service's connections, or the host's")
}

func parseString(text string) (string, error) { return text, nil }

func parseInteger(text string) (int, error) {
	number, err := strconv.Atoi(text)
	if err != nil {
		return 0, errors.New("expected an integer")
	}
	return number, nil
}

func parseDuration(text string) (spec.Duration, error) {
	var duration spec.Duration
	err := duration.UnmarshalText([]byte(text))
	return duration, err
}
