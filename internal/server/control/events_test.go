//go:build linux

package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/eventlog"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// mustStartEventServer starts a server on socket. It returns a logger that adds events to the server's log,
// and a function that shuts the server down gracefully.
func mustStartEventServer(t *testing.T, socket string) (logger *slog.Logger, mustShutDown func()) {
	t.Helper()
	log := new(eventlog.Log)
	server := mustStartServer(t, socket, failingBalancer{}, log)
	return slog.New(log.WrapHandler(slog.NewTextHandler(io.Discard, nil))), func() {
		ctx, cancel := context.WithTimeout(t.Context(), netlab.DefaultTimeout)
		defer cancel()
		testutil.Must(t, server.Shutdown(ctx))
	}
}

func TestFollowContinuesAfterServerRestart(t *testing.T) {
	socket := t.TempDir() + "/socket"
	logger, mustShutDown := mustStartEventServer(t, socket)
	logger.Info("before follow")
	ctx, cancel := context.WithTimeout(t.Context(), netlab.DefaultTimeout)
	defer cancel()
	var messages []string
	for event, err := range api.NewClient(socket).Follow(ctx, 0) {
		if errors.Is(err, api.ErrUnreachable) {
			event.Message = "unreachable"
		}
		messages = append(messages, event.Message)
		switch event.Message {
		case "before follow":
			logger.Info("during follow")
		case "during follow":
			logger.Info("before shutdown")
			mustShutDown()
		case "unreachable":
			logger, _ = mustStartEventServer(t, socket)
			logger.Info("after restart")
		case "after restart":
			cancel()
		}
	}
	expected := []string{"before follow", "during follow", "before shutdown", "unreachable", "after restart"}
	if !slices.Equal(messages, expected) {
		t.Errorf("got events %q, expected %q", messages, expected)
	}
}

func TestStalledFollowerBlocksNeitherLoggingNorShutdown(t *testing.T) {
	socket := t.TempDir() + "/socket"
	logger, mustShutDown := mustStartEventServer(t, socket)
	stalledConn, err := net.Dial("unix", socket)
	testutil.Must(t, err)
	defer stalledConn.Close()
	fmt.Fprint(stalledConn, "GET /v1/events?follow=true HTTP/1.1\r\nHost: lbctl\r\n\r\n")
	_, err = stalledConn.Read(make([]byte, 1))
	testutil.Must(t, err)

	for range 20_000 {
		logger.Warn("backend.down", "reason", strings.Repeat("x", 100))
	}
	events, err := api.NewClient(socket).Events(t.Context(), 0)
	if err != nil || len(events) != eventlog.Capacity {
		t.Errorf("a second client got %d events and error %v, expected %d events", len(events), err, eventlog.Capacity)
	}
	mustShutDown()
}
