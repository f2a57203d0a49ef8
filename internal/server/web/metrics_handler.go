package web

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/lbctl/lbctl/api"
)

// The values of the label "cause" of the histogram from [NewChangeLatency].
const (
	CauseCommand = "command"
	CauseHealth  = "health"
)

// NewChangeLatency returns the histogram of the time until a configuration or health change is installed in the BPF
// maps, with a series for each of causes.
func NewChangeLatency(causes ...string) *prometheus.HistogramVec {
	histogram := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    metricPrefix + "change_duration_seconds",
		Help:    "Time from a command or a health state transition until its change is installed in the kernel.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30},
	}, []string{"cause"})
	// Each series must exist before its first observation, which PromQL's rate() would otherwise miss.
	for _, cause := range causes {
		histogram.WithLabelValues(cause)
	}
	return histogram
}

// newMetricsHandler serves the metrics of the Go runtime, of the process, of extraCollectors and of source.
func newMetricsHandler(source Source, extraCollectors []prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector())
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(extraCollectors...)
	return newSnapshotHandler(source, func(w http.ResponseWriter, r *http.Request, snapshot api.Snapshot) {
		gatherer := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
			registered, err := registry.Gather()
			return append(registered, buildSnapshotMetrics(snapshot)...), err
		})
		promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, r)
	})
}
