// Package web implements the read-only HTTP server of 'lbctl run --http': Prometheus metrics, a readiness endpoint
// and the status page. The server has no authentication, and cannot change the balancer.
package web

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/netutil"

	"github.com/lbctl/lbctl/api"
)

const (
	// maxConnections keeps HTTP clients from exhausting the file descriptors that health checks need.
	maxConnections = 256
	// maxConcurrentScrapes bounds the memory that slow readers of /metrics can hold.
	maxConcurrentScrapes = 8
	maxHeaderBytes       = 32 << 10

	readTimeout  = 5 * time.Second
	writeTimeout = 30 * time.Second
	idleTimeout  = 90 * time.Second
	// snapshotTimeout leaves time to send an error response before writeTimeout expires.
	snapshotTimeout = writeTimeout / 2
)

// contentSecurityPolicy allows the status page to load only its own files, and makes the browser refuse to parse a
// string as markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'"

// A Source provides the balancer's state to the server. Its methods are called for each request, so they must be
// cheap. They may return shared values, which the server does not modify.
type Source interface {
	Snapshot(ctx context.Context) (api.Snapshot, error)
	// Events returns the retained events, oldest first.
	Events() []*api.Event
}

// Listen opens a TCP listener on address, which is the value of the flag --http.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--http %s: %w; specify a free port on an address of this host, like 127.0.0.1:9100",
			address, err)
	}
	return netutil.LimitListener(listener, maxConnections), nil
}

// NewServer returns an HTTP server that reports the state from source. Its /metrics also includes the metrics of
// extraCollectors.
func NewServer(source Source, extraCollectors ...prometheus.Collector) *http.Server {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", limitConcurrency(maxConcurrentScrapes, newMetricsHandler(source, extraCollectors)))
	mux.Handle("GET /healthz", newSnapshotHandler(source, serveReadiness))
	mux.Handle("GET /state.json", newPageStateHandler(source))
	mux.Handle("GET /", newPageFileHandler())
	return &http.Server{
		Handler:        addSecurityHeaders(mux),
		ErrorLog:       slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
	}
}

func addSecurityHeaders(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	}
}

// limitConcurrency passes requests to next, and responds with status 503 while the number of requests in progress
// equals limit.
func limitConcurrency(limit int, next http.Handler) http.HandlerFunc {
	semaphore := make(chan struct{}, limit)
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case semaphore <- struct{}{}:
			defer func() { <-semaphore }()
			next.ServeHTTP(w, r)
		default:
			message := fmt.Sprintf("the limit of %d concurrent requests for %s is reached; retry", limit, r.URL.Path)
			http.Error(w, message, http.StatusServiceUnavailable)
		}
	}
}

// newSnapshotHandler passes a snapshot from source to serve, or responds with status 503 if it cannot get one.
func newSnapshotHandler(source Source, serve func(http.ResponseWriter, *http.Request, api.Snapshot)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), snapshotTimeout)
		defer cancel()
		snapshot, err := source.Snapshot(ctx)
		if err != nil {
			http.Error(w, "cannot read the balancer's state: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		serve(w, r, snapshot)
	}
}

func serveReadiness(w http.ResponseWriter, _ *http.Request, snapshot api.Snapshot) {
	if snapshot.Unready != "" {
		http.Error(w, snapshot.Unready, http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
