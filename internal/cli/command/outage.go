package command

import (
	"errors"

	"github.com/lbctl/lbctl/api"
)

// ReconnectingMessage is printed by a command that continues across a restart of the daemon.
const ReconnectingMessage = "The daemon is unreachable; waiting for it to restart."

// IsDaemonOutage reports whether a poll failed because the daemon is stopping or has stopped. The poll can succeed
// again after the daemon restarts.
func IsDaemonOutage(err error) bool {
	if failure, ok := errors.AsType[*api.Error](err); ok && failure.Code == api.CodeUnavailable {
		return true
	}
	return errors.Is(err, api.ErrUnreachable)
}
