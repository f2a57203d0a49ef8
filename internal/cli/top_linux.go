package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/cli/top"
	"github.com/lbctl/lbctl/internal/report"
)

const minTopInterval = 100 * time.Millisecond

func newTopCommand(env *command.Environment) *cobra.Command {
	var options top.Options
	cmd := &cobra.Command{
		Use:   "top [SERVICE]",
		Short: "Watch traffic rates, backend health and drops",
		Long: `Watch the traffic rates of services and backends, backend health, and drops.

Keys: q quits; the arrow keys, j, k, space and the page keys scroll; b hides or
shows the backends; s sorts by traffic or by address. If the output is not a
terminal, the frames are printed in sequence; with --json, as one object per line.`,
		Example:           "  lbctl top\n  lbctl top web --count 1 --json",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: newServiceCompleter(env),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Interval < minTopInterval {
				return command.NewUsageError("--interval %s: expected at least %s", options.Interval, minTopInterval)
			}
			options.Service = cmd.Flags().Arg(0)
			options.AsJSON = command.IsJSONRequested(cmd)
			ctx, stop := cancelOnSignal(cmd.Context())
			defer stop()
			return report.AddRemedy(top.Run(ctx, env, newClient(env, cmd), options))
		},
	}
	cmd.Flags().DurationVar(&options.Interval, "interval", time.Second, "`duration` between frames")
	cmd.Flags().UintVar(&options.FrameCount, "count", 0, "print this `number` of frames, and exit")
	command.AddJSONFlag(cmd)
	return cmd
}
