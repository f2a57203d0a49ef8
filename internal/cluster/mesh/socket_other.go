//go:build !linux

package mesh

import (
	"errors"
	"syscall"
)

// setStallTimeout requires TCP_USER_TIMEOUT, which only Linux provides.
func setStallTimeout(_, _ string, _ syscall.RawConn) error { return errors.ErrUnsupported }
