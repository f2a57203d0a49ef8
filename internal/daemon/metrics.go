//go:build linux

package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lbctl/lbctl/internal/server/web"
)

// metricsServer serves the metrics, /healthz and the status page on the --http address.
type metricsServer struct {
	// listener is nil without --http. server is nil until startServing.
	listener      net.Listener
	server        *http.Server
	changeLatency *prometheus.HistogramVec
}

// listenForMetrics binds address, unless it is empty. Connections wait in the backlog until startServing.
func listenForMetrics(ctx context.Context, address string) (*metricsServer, error) {
	metrics := &metricsServer{changeLatency: web.NewChangeLatency(web.CauseCommand, web.CauseHealth)}
	if address == "" {
		return metrics, nil
	}
	listener, err := web.Listen(ctx, address)
	if err != nil {
		return nil, err
	}
	metrics.listener = listener
	return metrics, nil
}

func (m *metricsServer) startServing(source web.Source) {
	if m.listener == nil {
		return
	}
	m.server = web.NewServer(source, m.changeLatency)
	go func() {
		if err := m.server.Serve(m.listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("the --http server has stopped; restart the daemon", "error", err)
		}
	}()
}

// observeChangeLatency records the time since startTime for a change that has just reached the data plane. Any
// goroutine may call it.
func (m *metricsServer) observeChangeLatency(cause string, startTime time.Time) {
	m.changeLatency.WithLabelValues(cause).Observe(time.Since(startTime).Seconds())
}

func (m *metricsServer) close() {
	if m.server != nil {
		m.server.Close()
	}
	if m.listener != nil {
		m.listener.Close()
	}
}
