package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
)

// diffMarkers maps the action on a service to the character that starts its line in a diff.
var diffMarkers = map[api.Action]string{api.AddService: "+", api.SetService: "~", api.RemoveService: "-"}

func newApplyCommand(env *command.Environment) *cobra.Command {
	var request api.Apply
	var path string
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Replace all services with those in a file",
		Long: `Replace all services with those in a file, as one atomic change.

A service that the file omits is removed, and a setting that it omits returns to
its default. A backend keeps its drain state unless the file sets it.`,
		Example: `  lbctl apply -f services.yaml --dry-run
  lbctl export | ssh lb2 lbctl apply -f -`,
		Args: cobra.NoArgs,
	}
	addServicesFileFlag(cmd, &path)
	addDryRunFlag(cmd, &request.DryRun)
	addForceFlag(cmd, &request.Force)
	applyFile := func(ctx context.Context, client command.Client, _ []string) (api.ApplyResult, error) {
		file, err := readServicesFile(env, path)
		if err != nil {
			return api.ApplyResult{}, err
		}
		getStoredServices := func() ([]api.ServiceSpec, error) { return client.Spec(ctx) }
		if err := file.RejectOmittedBackends(getStoredServices); err != nil {
			return api.ApplyResult{}, err
		}
		request.Services = file.Services
		return client.Apply(ctx, request)
	}
	setRequestHandler(env, cmd, applyFile, printApplyResult)
	return cmd
}

func printApplyResult(w io.Writer, result api.ApplyResult) {
	actionCounts := map[api.Action]int{}
	for _, serviceResult := range result.Services {
		actionCounts[serviceResult.Action]++
		printServiceDiff(w, serviceResult)
	}
	if result.Changed {
		fmt.Fprintf(w, "Services: %d added, %d changed, %d removed, %d unchanged.\n", actionCounts[api.AddService],
			actionCounts[api.SetService], actionCounts[api.RemoveService], result.Unchanged)
	} else {
		fmt.Fprintf(w, "No change: the balancer already has the file's %s.\n", formatCount(result.Unchanged, "service"))
	}
	printDryRunNotice(w, result.DryRun)
}

func printServiceDiff(w io.Writer, result api.Result) {
	fmt.Fprintf(w, "%s %s: %s\n", diffMarkers[result.Action], result.Service, formatMovedSlots(result))
	for _, difference := range result.Diff {
		switch {
		case difference.From == "" || result.Action == api.AddService && difference.To != "":
			fmt.Fprintf(w, "    + %s: %s\n", difference.Key, difference.To)
		case difference.To == "":
			fmt.Fprintf(w, "    - %s: %s\n", difference.Key, difference.From)
		default:
			fmt.Fprintf(w, "    ~ %s: %s -> %s\n", difference.Key, difference.From, difference.To)
		}
	}
	// Cut lists the backends whose established connections the change terminates.
	if len(result.Cut) > 0 {
		var addresses []string
		for _, backend := range result.Cut {
			addresses = append(addresses, backend.String())
		}
		fmt.Fprintf(w, "  This cuts the connections of %s.\n", strings.Join(addresses, ", "))
	}
	for _, check := range result.Checks {
		if !check.Passed {
			fmt.Fprintf(w, "  %s failed its first check: %s\n", check.Backend, check.Reason)
		}
	}
	for _, note := range result.Notes {
		fmt.Fprintf(w, "  Note: %s\n", note)
	}
}
