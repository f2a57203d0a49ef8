//go:build linux

// Package top implements 'lbctl top'. It polls the daemon's counters, converts them to rates, and displays the rates
// on a terminal, as plain text or as JSON. A frame is the set of rates for one polling interval.
package top

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/spec"
)

// maxFirstInterval is the maximum delay before the first frame, regardless of Options.Interval.
const maxFirstInterval = 500 * time.Millisecond

// A Source provides the counters of a balancer.
type Source interface {
	Snapshot(ctx context.Context) (api.Snapshot, error)
}

// Options holds the arguments and flags of 'lbctl top'.
type Options struct {
	// Service is the name or address of the only service to show, or empty to show all services.
	Service  string
	Interval time.Duration
	// FrameCount is the number of frames to print, or 0 for no limit.
	FrameCount uint
	AsJSON     bool
}

// Run displays frames until ctx ends, the user quits, or options.FrameCount frames are printed. After the first
// snapshot, it continues across restarts of the daemon.
func Run(ctx context.Context, env *command.Environment, source Source, options Options) error {
	initial, err := source.Snapshot(ctx)
	if err != nil {
		return err
	}
	selected, err := resolveService(initial.Services, options.Service)
	if err != nil {
		return err
	}
	frames := pollFrames(ctx, source, initial, selected, options.Interval)
	if terminal, ok := findTerminal(env); ok && options.FrameCount == 0 && !options.AsJSON {
		return terminal.displayFrames(ctx, frames)
	}
	return printFrames(env, frames, options)
}

// resolveService returns the address of the service whose name or address is reference, or the zero address if
// reference is empty.
func resolveService(services []api.Service, reference string) (api.Address, error) {
	if reference == "" {
		return api.Address{}, nil
	}
	// A spec.Spec resolves the reference by the same rules as the daemon.
	knownServices := spec.New()
	for _, service := range services {
		knownServices.Put(spec.Service{Address: service.Address, Settings: service.Settings})
	}
	service, err := knownServices.Find(reference)
	return service.Address, err
}

// pollFrames yields a frame or an error after each interval, until ctx ends.
func pollFrames(
	ctx context.Context,
	source Source,
	previous api.Snapshot,
	selected api.Address,
	interval time.Duration,
) iter.Seq2[Frame, error] {
	return func(yield func(Frame, error) bool) {
		for delay := min(interval, maxFirstInterval); ; delay = interval {
			select {
			case <-ctx.Done():
			case <-time.After(delay):
			}
			current, err := source.Snapshot(ctx)
			switch {
			case ctx.Err() != nil:
				return
			case err != nil:
				if !yield(Frame{}, err) {
					return
				}
			case current.Time.Equal(previous.Time):
				// The daemon returned its cached snapshot again, from which no rate can be computed.
			default:
				if !yield(newFrame(previous, current, selected), nil) {
					return
				}
				previous = current
			}
		}
	}
}

func printFrames(env *command.Environment, frames iter.Seq2[Frame, error], options Options) error {
	var printedCount uint
	isOutageReported := false
	for frame, err := range frames {
		if command.IsDaemonOutage(err) {
			if !isOutageReported {
				fmt.Fprintln(env.Stderr, command.ReconnectingMessage)
			}
			isOutageReported = true
			continue
		}
		if err != nil {
			return err
		}
		isOutageReported = false
		if err := printFrame(env.Stdout, frame, options.AsJSON); err != nil {
			return err
		}
		printedCount++
		if printedCount == options.FrameCount {
			break
		}
	}
	return nil
}

func printFrame(w io.Writer, frame Frame, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(w).Encode(frame)
	}
	_, err := fmt.Fprintln(w, renderPlainText(frame))
	return err
}
