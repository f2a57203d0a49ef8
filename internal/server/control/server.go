//go:build linux

// Package control serves lbctl's control API, which is JSON over HTTP on a Unix socket. Package api has the
// request and response types and the client.
package control

import (
	"context"
	"net/http"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/eventlog"
)

const (
	// maxRequestBytes is large enough for the JSON form of the largest valid services file.
	maxRequestBytes   = 256 << 20
	readHeaderTimeout = 10 * time.Second
)

// NewServer returns an HTTP server for the API of balancer and the events of log. The server requires a
// listener from [Listen].
func NewServer(balancer api.Balancer, log *eventlog.Log) *http.Server {
	// Server.Shutdown waits for all requests, so the event streams are canceled through this context.
	shutdown, endStreams := context.WithCancel(context.Background())

	mux := http.NewServeMux()
	mux.Handle("GET /v1/status", handleQuery(balancer.Status))
	mux.Handle("GET /v1/services", handleQuery(balancer.Services))
	mux.HandleFunc("GET /v1/backends", func(w http.ResponseWriter, r *http.Request) {
		backends, err := balancer.Backends(r.Context(), r.URL.Query().Get("service"))
		writeResult(w, backends, err)
	})
	mux.Handle("GET /v1/snapshot", handleQuery(balancer.Snapshot))
	mux.Handle("GET /v1/spec", handleQuery(balancer.Spec))
	mux.Handle("PUT /v1/spec", handleCommand(balancer.Apply))
	mux.Handle("GET /v1/node", handleQuery(balancer.Node))
	mux.Handle("PUT /v1/node", handleCommand(balancer.SetNode))
	mux.Handle("POST /v1/changes", handleCommand(balancer.Change))
	mux.Handle("POST /v1/explain", handleCommand(balancer.Explain))
	mux.Handle("POST /v1/doctor", handleCommand(balancer.Doctor))
	mux.Handle("POST /v1/flows", handleStream(balancer.Flows, bufferRecords))
	mux.Handle("POST /v1/capture", handleStream(balancer.Capture, flushEachRecord))
	mux.Handle("GET /v1/events", eventsHandler{log: log, shutdown: shutdown})

	server := &http.Server{
		Handler:           identifyCaller(http.MaxBytesHandler(mux, maxRequestBytes)),
		ConnContext:       withPeerCredentials,
		ReadHeaderTimeout: readHeaderTimeout,
	}
	server.RegisterOnShutdown(endStreams)
	return server
}

// handleQuery returns the handler of an endpoint that has no request body.
func handleQuery[Result any](serve func(context.Context) (Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, err := serve(r.Context())
		writeResult(w, result, err)
	}
}

// handleCommand returns the handler of an endpoint whose request body is a JSON-encoded Request.
func handleCommand[Request, Result any](serve func(context.Context, Request) (Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request, err := readRequest[Request](r)
		if err != nil {
			writeError(w, err)
			return
		}
		result, err := serve(r.Context(), request)
		writeResult(w, result, err)
	}
}
