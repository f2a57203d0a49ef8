package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/eventlog"
)

func newEventsCommand(env *command.Environment) *cobra.Command {
	var shouldFollow bool
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Follow changes, with the user who made each, and health transitions",
		Long: `Print the daemon's last 1,000 events, and then each new event until interrupted,
also across a restart of the daemon. With --json, each line is one JSON object.`,
		Example: `  lbctl events --follow=false
  lbctl events --json | jq 'select(.message == "backend.down")'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client := newClient(env, cmd)
			printEvent := newEventPrinter(env, cmd)
			// Unlike Follow, Events fails immediately if no daemon is running.
			retained, err := client.Events(cmd.Context(), 0)
			if err != nil {
				return err
			}
			var lastID uint64
			for _, event := range retained {
				if err := printEvent(event); err != nil {
					return err
				}
				lastID = event.ID
			}
			if !shouldFollow {
				return nil
			}
			return followEvents(cmd.Context(), env, client, lastID, printEvent)
		},
	}
	cmd.Flags().BoolVarP(&shouldFollow, "follow", "f", true, "wait for new events")
	command.AddJSONFlag(cmd)
	return cmd
}

// newEventPrinter returns a function that prints an event as JSON, or in the format of the daemon's log.
func newEventPrinter(env *command.Environment, cmd *cobra.Command) func(api.Event) error {
	if command.IsJSONRequested(cmd) {
		encoder := json.NewEncoder(env.Stdout)
		return func(event api.Event) error { return encoder.Encode(event) }
	}
	handler := slog.NewTextHandler(env.Stdout, nil)
	return func(event api.Event) error { return handler.Handle(cmd.Context(), eventlog.NewRecord(event)) }
}

func followEvents(
	ctx context.Context,
	env *command.Environment,
	client command.Client,
	afterID uint64,
	printEvent func(api.Event) error,
) error {
	for event, err := range client.Follow(ctx, afterID) {
		if errors.Is(err, api.ErrUnreachable) {
			fmt.Fprintln(env.Stderr, command.ReconnectingMessage)
			continue
		}
		if err != nil {
			return err
		}
		if err := printEvent(event); err != nil {
			return err
		}
	}
	return nil
}
