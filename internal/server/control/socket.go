//go:build linux

package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// CheckSocketPath returns an error if a new daemon cannot use path for its control socket. It changes nothing.
func CheckSocketPath(path string) error {
	// An abstract socket has no file permissions, so every local user could connect to it.
	if path == "" || path[0] == '@' {
		return fmt.Errorf("--socket %q: specify the path of a file", path)
	}
	if conn, err := net.Dial("unix", path); err == nil {
		conn.Close()
		return fmt.Errorf("another lbctl daemon is running on %s; stop that daemon first", path)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != os.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket; choose another --socket", path)
	}
	return nil
}

// Listen creates a Unix socket at path that only the current user can open. It replaces a stale socket file,
// so the caller must call [CheckSocketPath] first.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("create the control socket: %w; choose another --socket", err)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("replace the control socket: %w; choose another --socket", err)
	}
	config := net.ListenConfig{Control: restrictPermissions}
	listener, err := config.Listen(ctx, "unix", path)
	if err != nil {
		return nil, fmt.Errorf("create the control socket: %w; choose another --socket, of at most 107 bytes", err)
	}
	return listener, nil
}

// restrictPermissions sets mode 0600 before bind creates the socket file, so the file is never accessible to
// other users.
func restrictPermissions(_, _ string, socket syscall.RawConn) error {
	var chmodErr error
	controlErr := socket.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), 0o600) })
	return cmp.Or(controlErr, chmodErr)
}
