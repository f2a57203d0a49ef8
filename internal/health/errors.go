package health

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/lbctl/lbctl/internal/health/probe"
)

// classifyConnectError returns the result of a probe that ended with its first exchange: a TCP handshake, a ping
// or a UDP request. err may be nil.
func classifyConnectError(target Target, err error) probeResult {
	switch {
	case err == nil:
		return probeResult{}
	case errors.Is(err, syscall.ECONNREFUSED):
		return probeResult{err: fmt.Errorf("connection refused at %s: "+
			"start the server, and make it listen on that address", target.formatAddress())}
	case errors.Is(err, probe.ErrRejected):
		return probeResult{err: fmt.Errorf("the backend's firewall rejects the probe of %s: "+
			"allow this balancer's address", target.formatAddress())}
	case errors.Is(err, syscall.ECONNRESET):
		return probeResult{err: explainProtocolError(target, "connection", err)}
	case errors.Is(err, probe.ErrNoPorts), errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return probeResult{isInconclusive: true, err: fmt.Errorf("the balancer cannot send the probe: %w; "+
			"raise the resource limit, or increase the check interval", findRootCause(err))}
	}
	return probeResult{err: err, noReply: true}
}

// explainProtocolError describes an error on an established connection. expectedMessage names what the probe was
// waiting for, such as "HTTP response".
func explainProtocolError(target Target, expectedMessage string, err error) error {
	switch {
	case isTimeout(err):
		return fmt.Errorf("connected, but no %s within %s: the server hangs, or needs a longer timeout",
			expectedMessage, target.Check.Timeout)
	case isClosedByPeer(err):
		return fmt.Errorf("connection closed by peer during the %s: "+
			"see the server's log, and verify that the check type matches the server's protocol", expectedMessage)
	}
	return fmt.Errorf("invalid %s: %s; verify that the check type matches the server's protocol",
		expectedMessage, quoteTruncated(err.Error()))
}

// isTimeout reports whether err results from a timeout. That includes [net.ErrClosed], because a probe's timeout closes
// its connection.
func isTimeout(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) ||
		errors.Is(err, net.ErrClosed)
}

func isClosedByPeer(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func isRefusedOrRejected(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, probe.ErrRejected)
}

func findRootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// quoteTruncated makes untrusted text from a backend safe to print in a terminal or a log.
func quoteTruncated(text string) string {
	const maxLength = 100
	if len(text) > maxLength {
		return fmt.Sprintf("%q...", text[:maxLength])
	}
	return fmt.Sprintf("%q", text)
}
