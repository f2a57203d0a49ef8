package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/spec"
)

const (
	drainPollInterval = time.Second
	// drainReportInterval is the time between progress reports on standard error.
	drainReportInterval = 10 * time.Second
)

func newBackendDrainCommand(env *command.Environment) *cobra.Command {
	var shouldWait bool
	var quietPeriod, timeout time.Duration
	change := &api.Change{Action: api.DrainBackends}
	cmd := newBackendChangeCommand(env, change, "drain",
		"Stop sending new connections to backends; established connections continue")
	cmd.Example += "\n  lbctl backend drain web 192.0.2.1 --wait --quiet-for 30s --timeout 10m"
	flags := cmd.Flags()
	flags.BoolVar(&shouldWait, "wait", false, "wait until removing the backends would cut no connection")
	flags.DurationVar(&quietPeriod, "quiet-for", 0,
		"like --wait, but also return when the backends have received no packet for this `duration`")
	flags.DurationVar(&timeout, "timeout", 0, "stop waiting after this `duration`, with exit status 1")

	sendDrainRequest := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		shouldWait = shouldWait || quietPeriod != 0
		if quietPeriod < 0 || timeout < 0 {
			return command.NewUsageError("--quiet-for and --timeout must be positive")
		}
		if timeout > 0 && !shouldWait {
			return command.NewUsageError("--timeout needs --wait or --quiet-for")
		}
		// The deadline covers every request, because the socket of a suspended daemon (SIGSTOP) still accepts
		// connections, and no response follows.
		if timeout > 0 {
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			cmd.SetContext(ctx)
		}
		err := sendDrainRequest(cmd, args)
		if errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("timed out after %s; the daemon did not respond, so the drain may or may not have "+
				"started; the command is safe to repeat", timeout)
		}
		if err != nil || !shouldWait || change.DryRun {
			return err
		}
		waiter := drainWaiter{
			client:      newClient(env, cmd),
			output:      env.Stderr,
			service:     change.Service,
			pending:     change.Backends,
			quietPeriod: quietPeriod,
			timeout:     timeout,
		}
		return waiter.waitUntilDrained(cmd.Context())
	}
	return cmd
}

// A drainWaiter polls the daemon until draining backends can be removed.
type drainWaiter struct {
	client  command.Client
	output  io.Writer
	service string
	// pending lists the backends that have not finished draining.
	pending []api.Endpoint
	// A backend that has received no packet for quietPeriod counts as drained, unless quietPeriod is 0.
	quietPeriod time.Duration
	// timeout is used only in the error message. The context enforces it.
	timeout time.Duration
}

func (w *drainWaiter) waitUntilDrained(ctx context.Context) error {
	var lastReportTime time.Time
	for {
		progress, err := w.pollProgress(ctx)
		if err != nil || len(w.pending) == 0 {
			return err
		}
		if ctx.Err() == nil && time.Since(lastReportTime) >= drainReportInterval {
			lastReportTime = time.Now()
			for _, line := range progress {
				fmt.Fprintln(w.output, line)
			}
		}
		select {
		case <-time.After(drainPollInterval):
		case <-ctx.Done():
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return fmt.Errorf("timed out after %s; the drain continues: %s", w.timeout, progress[0])
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// pollProgress updates w.pending. Unless it fails or w.pending is then empty, it returns at least one line that
// explains why the wait continues.
func (w *drainWaiter) pollProgress(ctx context.Context) ([]string, error) {
	backends, err := w.client.Backends(ctx, w.service)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return []string{"the daemon did not respond to the last request"}, nil
	case command.IsDaemonOutage(err):
		// The drain flag is stored on disk, so it survives a restart of the daemon.
		return []string{err.Error()}, nil
	case err != nil:
		return nil, err
	}
	var progress []string
	watched := selectBackends(backends, w.pending)
	w.pending = nil
	for _, backend := range watched {
		switch {
		case backend.Progress == nil:
			return nil, fmt.Errorf("%s was enabled during the wait; it is not safe to remove", backend.Address)
		case backend.Progress.Safe:
			fmt.Fprintf(w.output, "%s is safe to remove.\n", backend.Address)
		case w.quietPeriod > 0 && time.Duration(backend.Progress.Quiet) >= w.quietPeriod:
			fmt.Fprintf(w.output, "%s has had no packet for %s; removing it cuts only idle connections.\n",
				backend.Address, w.quietPeriod)
		default:
			w.pending = append(w.pending, backend.Address)
			progress = append(progress, fmt.Sprintf("%s: %s", backend.Address, formatDrainProgress(*backend.Progress)))
		}
	}
	return progress, nil
}

// selectBackends returns the elements of backends that match one of endpoints. As in the daemon, an endpoint
// without a port matches the backends on all ports of its IP address.
func selectBackends(backends []api.Backend, endpoints []api.Endpoint) []api.Backend {
	var service spec.Service
	for _, backend := range backends {
		service.Backends = append(service.Backends, backend.Backend)
	}
	resolved := service.Named(endpoints)
	return slices.DeleteFunc(slices.Clone(backends), func(backend api.Backend) bool {
		return !slices.Contains(resolved, backend.Address)
	})
}

// formatDrainProgress describes a draining backend. progress.Quiet is the time since its last packet, progress.Safe
// means that its removal breaks no connection, and progress.HeldUp is the reason why another balancer of the
// cluster may still use it.
func formatDrainProgress(progress api.DrainProgress) string {
	removability := "safe to remove"
	if progress.HeldUp != "" {
		removability = "not safe to remove while " + progress.HeldUp
	} else if !progress.Safe {
		removability += fmt.Sprintf(" in %s at the earliest", progress.SafeIn)
	}
	idleTime := time.Duration(progress.Quiet).Truncate(time.Second)
	return fmt.Sprintf("%d known flows, no packet for %s, %s", progress.Flows, idleTime, removability)
}
