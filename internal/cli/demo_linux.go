package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/demo"
	"github.com/lbctl/lbctl/internal/server/web"
)

// demoOptions holds the flags of 'lbctl demo'.
type demoOptions struct {
	useCluster bool
	// shouldDetach runs the demo in a child process that outlives this one.
	shouldDetach bool
	// isDetachedChild is set in that child process, which keeps the namespaces until it receives a signal.
	isDetachedChild bool
	httpAddress     string
}

func newDemoCommand() *cobra.Command {
	var options demoOptions
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Demonstrate backend changes under load, in network namespaces",
		Long: `Create a client, a balancer and backends in network namespaces, open real
connections through a VIP, and then add and drain a backend under load. With
--cluster, three balancers share the VIP, and one of them then fails.

The demo needs root. It changes none of this host's interfaces, and removes what
it creates. The exit status is 1 if a connection broke.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runDemoCommand(cmd, options) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.useCluster, "cluster", false, "run three balancers, and make one fail")
	flags.BoolVar(&options.shouldDetach, "keep", false, "keep the namespaces running, and print commands to try")
	flags.StringVar(&options.httpAddress, "http", "",
		"with --keep, serve the demo's status page at this `address`, like 127.0.0.1:9100")
	flags.BoolVar(&options.isDetachedChild, "stay", false, "run as the background process of --keep")
	cobra.CheckErr(flags.MarkHidden("stay"))
	command.AddJSONFlag(cmd)
	return cmd
}

func (o demoOptions) validate() error {
	if o.httpAddress != "" && !o.shouldDetach && !o.isDetachedChild {
		return command.NewUsageError("--http needs --keep")
	}
	if o.useCluster && o.shouldDetach {
		return command.NewUsageError("--keep is for the demo with one balancer; omit --cluster")
	}
	return nil
}

func runDemoCommand(cmd *cobra.Command, options demoOptions) error {
	if err := options.validate(); err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New("the demo needs root, for network namespaces and XDP; run it with sudo")
	}
	ctx, stop := cancelOnSignal(cmd.Context())
	defer stop()
	report, err := runDemo(ctx, options)
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted; the demo's namespaces are removed")
	}
	// The detached child has already sent its report to the parent, which prints it.
	if err != nil || options.isDetachedChild {
		return err
	}
	printReport := func(w io.Writer, report *demo.Report) { report.Print(w) }
	if err := command.PrintResult(cmd, report, printReport); err != nil {
		return err
	}
	if report.Broken > 0 {
		return fmt.Errorf("%d connections broke, which is a bug in lbctl; please report it with this output",
			report.Broken)
	}
	return nil
}

func runDemo(ctx context.Context, options demoOptions) (report *demo.Report, err error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if options.shouldDetach {
		return demo.RunDetached(ctx, binary, "demo", "--stay", "--http", options.httpAddress)
	}
	var pageListener net.Listener
	if options.httpAddress != "" {
		pageListener, err = web.Listen(ctx, options.httpAddress)
		if err != nil {
			return nil, err
		}
		defer pageListener.Close()
	}
	balancerCount := 1
	if options.useCluster {
		balancerCount = demo.ClusterSize
	}
	instance, err := demo.New(binary, balancerCount)
	if errors.Is(err, os.ErrPermission) {
		return nil, fmt.Errorf("%w; in a container, the demo needs --privileged", err)
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, instance.Close()) }()
	report, err = instance.Run(ctx)
	if err != nil || !options.isDetachedChild {
		return report, err
	}
	return report, instance.ServeUntilDone(ctx, report, pageListener)
}
