//go:build linux

package control

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/user"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/eventlog"
)

// unsetLoginUID is the content of /proc/PID/loginuid for a process that is not part of a login session.
const unsetLoginUID = "4294967295"

// credentialsKey is the context key of the client's *unix.Ucred.
type credentialsKey struct{}

// withPeerCredentials adds the SO_PEERCRED credentials of conn to ctx. It returns ctx unchanged if the
// credentials cannot be read, which happens only after conn is closed.
func withPeerCredentials(ctx context.Context, conn net.Conn) context.Context {
	rawConn, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return ctx
	}
	var credentials *unix.Ucred
	var getErr error
	err = rawConn.Control(func(fd uintptr) {
		credentials, getErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err != nil || getErr != nil {
		return ctx
	}
	return context.WithValue(ctx, credentialsKey{}, credentials)
}

// identifyCaller adds the client's user and process ID to every event that a request logs. User names are
// resolved on the request's goroutine, so a slow directory service cannot block the daemon's event loop.
func identifyCaller(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if credentials, ok := r.Context().Value(credentialsKey{}).(*unix.Ucred); ok {
			// The file does not exist on a kernel without audit support.
			loginUID, _ := os.ReadFile(fmt.Sprintf("/proc/%d/loginuid", credentials.Pid))
			r = r.WithContext(eventlog.WithCaller(r.Context(), describeCaller(credentials, string(loginUID))))
		}
		next.ServeHTTP(w, r)
	}
}

// describeCaller converts credentials to an [api.Caller]. It sets Login only if loginUID differs from the process's
// UID, as it does under sudo.
func describeCaller(credentials *unix.Ucred, loginUID string) *api.Caller {
	uid := strconv.FormatUint(uint64(credentials.Uid), 10)
	caller := &api.Caller{User: lookUpUserName(uid), PID: int(credentials.Pid)}
	if loginUID != "" && loginUID != unsetLoginUID && loginUID != uid {
		caller.Login = lookUpUserName(loginUID)
	}
	return caller
}

// lookUpUserName returns the name of the user with uid, or uid itself if the user database has no entry.
func lookUpUserName(uid string) string {
	account, err := user.LookupId(uid)
	if err != nil {
		return uid
	}
	return account.Username
}
