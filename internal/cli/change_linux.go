package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/spec"
)

// maxPrintedCheckFailures is the maximum number of failed health checks that are printed with their reasons.
const maxPrintedCheckFailures = 5

// actionVerbs maps each action to the word that reports its completion.
var actionVerbs = map[api.Action]string{
	api.AddService:     "added",
	api.SetService:     "changed",
	api.RemoveService:  "removed",
	api.AddBackends:    "added",
	api.SetBackends:    "changed",
	api.RemoveBackends: "removed",
	api.DrainBackends:  "draining",
	api.EnableBackends: "enabled",
}

// setChangeHandler makes cmd send the request *change to the daemon and print the result. The flags of cmd set the
// fields of that request, and the command's arguments name the service and then any backends.
func setChangeHandler(env *command.Environment, cmd *cobra.Command, change *api.Change) {
	addDryRunFlag(cmd, &change.DryRun)
	sendChange := func(ctx context.Context, client command.Client, args []string) (api.Result, error) {
		if err := parseChangeArguments(change, args); err != nil {
			return api.Result{}, command.UsageError{Cause: err}
		}
		return client.Change(ctx, *change)
	}
	printText := func(w io.Writer, result api.Result) { printChangeResult(w, change.Action, result) }
	setRequestHandler(env, cmd, sendChange, printText)
}

// parseChangeArguments sets change.Service and change.Backends from args, and runs the validation that needs no daemon.
func parseChangeArguments(change *api.Change, args []string) error {
	change.Service = args[0]
	if err := spec.ValidateReference(change.Service); err != nil {
		return err
	}
	if err := change.Settings.Validate(); err != nil {
		return err
	}
	if change.Action == api.AddService {
		_, err := spec.ParseAddress(change.Service)
		return err
	}
	if change.Action == api.SetService && change.Settings == (spec.Patch{}) {
		return errors.New("nothing to set; specify a setting, such as --mode")
	}
	for _, arg := range args[1:] {
		backend, err := spec.ParseEndpoint(arg)
		if err != nil {
			return err
		}
		change.Backends = append(change.Backends, backend)
	}
	return nil
}

func printChangeResult(w io.Writer, action api.Action, result api.Result) {
	summary := actionVerbs[action]
	if !result.Changed {
		summary = "no change"
	} else if len(result.Backends) > 0 {
		summary += " " + summarizeBackends(result.Backends)
	}
	if result.Slots > 0 {
		summary += "; " + formatMovedSlots(result)
	}
	fmt.Fprintf(w, "%s: %s\n", result.Service, summary)
	// Cut lists the backends whose established connections the change terminates.
	if len(result.Cut) > 0 {
		fmt.Fprintf(w, "This cuts the connections of %s.\n", summarizeBackends(result.Cut))
	}
	printFirstChecks(w, result.Checks)
	printNotes(w, result.Notes)
	printDryRunNotice(w, result.DryRun)
}

// formatMovedSlots reports how many slots, the entries of the service's hash table, changed their backend.
func formatMovedSlots(result api.Result) string {
	return fmt.Sprintf("%.2f%% of slots moved (%d of %d)", 100*result.ShareMoved, result.SlotsMoved, result.Slots)
}

// printFirstChecks prints the results of the first health check of each added backend.
func printFirstChecks(w io.Writer, checks []api.FirstCheck) {
	var passed, failed []api.Endpoint
	for _, check := range checks {
		if check.Passed {
			passed = append(passed, check.Backend)
			continue
		}
		failed = append(failed, check.Backend)
		if len(failed) <= maxPrintedCheckFailures {
			fmt.Fprintf(w, "%s failed its health check, and is down until it passes: %s\n", check.Backend, check.Reason)
		}
	}
	if len(failed) > maxPrintedCheckFailures {
		omitted := summarizeBackends(failed[maxPrintedCheckFailures:])
		fmt.Fprintf(w, "%s failed too; 'lbctl backend list' shows the reasons.\n", omitted)
	}
	if len(passed) > 0 {
		fmt.Fprintf(w, "%s passed the health check.\n", summarizeBackends(passed))
	}
}

// summarizeBackends returns the addresses of one or two backends, or the number of backends if there are more.
func summarizeBackends(backends []api.Endpoint) string {
	switch len(backends) {
	case 1:
		return backends[0].String()
	case 2:
		return fmt.Sprintf("%s and %s", backends[0], backends[1])
	default:
		return fmt.Sprintf("%d backends", len(backends))
	}
}

func printNotes(w io.Writer, notes []string) {
	for _, note := range notes {
		fmt.Fprintln(w, "Note:", note)
	}
}

func printDryRunNotice(w io.Writer, isDryRun bool) {
	if isDryRun {
		fmt.Fprintln(w, "Dry run: nothing was changed.")
	}
}
