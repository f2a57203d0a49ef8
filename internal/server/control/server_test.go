//go:build linux

package control

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/eventlog"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// failingBalancer returns err from Change immediately, and from Flows after one record. Its other methods must not
// be called.
type failingBalancer struct {
	*api.Client
	err error
}

func (b failingBalancer) Change(context.Context, api.Change) (api.Result, error) {
	return api.Result{}, b.err
}

func (b failingBalancer) Flows(_ context.Context, _ api.FlowQuery, visit func(api.Flow) error) error {
	if err := visit(api.Flow{}); err != nil {
		return err
	}
	return b.err
}

func mustStartServer(t *testing.T, socket string, balancer api.Balancer, log *eventlog.Log) *http.Server {
	t.Helper()
	listener, err := Listen(t.Context(), socket)
	testutil.Must(t, err)
	server := NewServer(balancer, log)
	go server.Serve(listener) //nolint:errcheck // Serve returns when the test closes the server.
	t.Cleanup(func() { server.Close() })
	return server
}

func TestEveryFailureHasStatusAndCode(t *testing.T) {
	const unprocessable = http.StatusUnprocessableEntity
	unknownService := fmt.Errorf("find shop: %w", spec.ErrUnknownService)
	diskFull := &reconcile.Error{Kind: reconcile.StoreFailure, Err: syscall.ENOSPC}
	for _, test := range []struct {
		name, request, body string
		balancerErr         error
		expectedStatus      int
		expectedCode        api.ErrorCode
	}{
		{"unknown service", "POST /v1/changes", `{}`, unknownService, http.StatusNotFound, api.CodeUnknownService},
		{"full disk", "POST /v1/changes", `{}`, diskFull, unprocessable, api.CodeStorageFull},
		{"untyped error", "POST /v1/changes", `{}`, errors.New("untyped"), unprocessable, api.CodeInternal},
		{"unknown field", "POST /v1/changes", `{"wieght": 1}`, nil, unprocessable, api.CodeInvalidRequest},
		{"empty body", "POST /v1/changes", ``, nil, unprocessable, api.CodeInvalidRequest},
		{"truncated stream query", "POST /v1/flows", `{`, nil, unprocessable, api.CodeInvalidRequest},
		{"invalid event ID", "GET /v1/events?after=x", ``, nil, unprocessable, api.CodeInvalidRequest},
		{"invalid follow value", "GET /v1/events?follow=x", ``, nil, unprocessable, api.CodeInvalidRequest},
		{"failure during a stream", "POST /v1/flows", `{}`, syscall.EFAULT, http.StatusOK, api.CodeKernelFailure},
	} {
		t.Run(test.name, func(t *testing.T) {
			method, path, _ := strings.Cut(test.request, " ")
			response := httptest.NewRecorder()
			server := NewServer(failingBalancer{err: test.balancerErr}, new(eventlog.Log))
			server.Handler.ServeHTTP(response, httptest.NewRequest(method, path, strings.NewReader(test.body)))

			lines := strings.Split(strings.TrimSpace(response.Body.String()), "\n")
			var failure api.Failure
			testutil.Must(t, json.Unmarshal([]byte(lines[len(lines)-1]), &failure))
			if response.Code != test.expectedStatus || failure.Code != test.expectedCode || failure.Error == "" {
				t.Errorf("got status %d and %+v, expected status %d and code %s",
					response.Code, failure, test.expectedStatus, test.expectedCode)
			}
		})
	}
}

func TestSocketHasMode0600AndIsRejectedWhileInUse(t *testing.T) {
	socket := t.TempDir() + "/socket"
	testutil.Must(t, CheckSocketPath(socket))
	mustStartServer(t, socket, failingBalancer{}, new(eventlog.Log))
	info, err := os.Stat(socket)
	testutil.Must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the socket has mode %o, expected 600", info.Mode().Perm())
	}
	if CheckSocketPath(socket) == nil {
		t.Error("CheckSocketPath accepted the socket of a running server")
	}
}
