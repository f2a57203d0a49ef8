package e2e

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// Each flow hashes to a slot of its service's slot table, and the slot's owner is a backend. After its owner changes, a
// slot is adopting (it records its flows in flow entries), then holding (it uses those entries but adds none), and then
// settled.

func TestMetricsCountTrafficAndSurviveRestart(t *testing.T) {
	t.Parallel()
	const connectionCount = 20
	env := newWebEnv(t, 2, "--http", httpAddress)
	drainedAddr := env.getBackendIPv4(0)
	env.mustOpenConnections(netlab.IPv4, connectionCount)
	env.mustSend(env.mustOpenUDPFlowTo(getVIPAddrPort(netlab.IPv4, discardPort)), nil)
	env.waitForDropCount("no_service", 1)
	movedSlotCount := env.mustRunJSON[api.Result]("backend", "drain", webService, drainedAddr).SlotsMoved

	drainedLabels := fmt.Sprintf(`{service="web",backend="%s"}`, drainedAddr)
	persistentValues := metricSamples{
		`lbctl_dropped_packets_total{reason="no_service"}`:    1,
		`lbctl_service_slots{service="web",state="adopting"}`: float64(movedSlotCount),
		`lbctl_service_active_backends{service="web"}`:        1,
		`lbctl_backend_draining` + drainedLabels:              1,
		`lbctl_backend_healthy` + drainedLabels:               1,
		`lbctl_backend_slots` + drainedLabels:                 0,
	}
	before := env.mustScrapeMetrics()
	before.expectValues(t, persistentValues)
	before.expectValues(t, metricSamples{`lbctl_change_duration_seconds_count{cause="command"}`: 3})
	backendTotal := before.sumMatching("lbctl_backend_connections_total{")
	serviceTotal := before.sumMatching("lbctl_service_connections_total{")
	if backendTotal < connectionCount || backendTotal != serviceTotal {
		t.Errorf("the backends count %v connections and the service %v, expected equal counts of at least %d",
			backendTotal, serviceTotal, connectionCount)
	}

	// The XDP program keeps counting while no daemon runs.
	env.daemon.Kill()
	env.mustOpenConnections(netlab.IPv4, connectionCount)
	env.mustStartDaemon()
	after := env.mustScrapeMetrics()
	after.expectValues(t, persistentValues)
	for _, counter := range []string{"connections", "packets", "bytes", "flows_recorded"} {
		prefix := "lbctl_service_" + counter + "_total{"
		if after.sumMatching(prefix) <= before.sumMatching(prefix) {
			t.Errorf("the %s counter went from %v to %v, expected an increase",
				counter, before.sumMatching(prefix), after.sumMatching(prefix))
		}
	}
}

func TestHealthzReportsNodeDrain(t *testing.T) {
	t.Parallel()
	env := newWebEnv(t, 1, "--http", httpAddress)
	for _, step := range []struct {
		verb         string
		expectedCode int
		expectedText string
	}{
		{"enable", http.StatusOK, "ok"},
		{"drain", http.StatusServiceUnavailable, "is drained"},
		{"enable", http.StatusOK, "ok"},
	} {
		env.mustRun("node", step.verb)
		code, body, err := fetchURL(env.Balancer.Host, httpBaseURL+"/healthz")
		testutil.Must(t, err)
		if code != step.expectedCode || !strings.Contains(body, step.expectedText) {
			t.Errorf("/healthz after node %s = %d %q, expected %d %q",
				step.verb, code, body, step.expectedCode, step.expectedText)
		}
	}
}

const prometheusAddress = "127.0.0.1:9090"

// mustStartPrometheus runs Prometheus on the balancer. It scrapes the daemon and evaluates the packaged alerts.
func (env *testEnv) mustStartPrometheus() {
	env.t.Helper()
	config := fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: lbctl, static_configs: [{targets: [%q]}]}]`,
		mustGetAbsolutePath(env.t, "../packaging/prometheus/alerts.yaml"), httpAddress)
	startCommand(env.t, env.Balancer.Command(testutil.RequireProgram(env.t, "prometheus"),
		"--config.file", mustWriteTempFile(env.t, "prometheus.yaml", config),
		"--storage.tsdb.path", env.t.TempDir(), "--web.listen-address", prometheusAddress))
}

// queryPrometheus evaluates a PromQL expression, and returns the number of series in the result.
func (env *testEnv) queryPrometheus(expression string) (seriesCount int, _ error) {
	queryURL := "http://" + prometheusAddress + "/api/v1/query?query=" + url.QueryEscape(expression)
	code, body, err := fetchURL(env.Balancer.Host, queryURL)
	if err != nil {
		return 0, err
	}
	if code != http.StatusOK {
		return 0, fmt.Errorf("HTTP status %d: %s", code, body)
	}
	var response struct {
		Data struct {
			Result []any `json:"result"`
		} `json:"data"`
	}
	err = json.Unmarshal([]byte(body), &response)
	return len(response.Data.Result), err
}

// listDashboardQueries returns the PromQL expressions of the packaged Grafana dashboard, with its variables replaced.
func listDashboardQueries(t *testing.T) []string {
	t.Helper()
	var dashboard struct {
		Panels []struct {
			Targets []struct {
				Expression string `json:"expr"`
			} `json:"targets"`
		} `json:"panels"`
	}
	testutil.Must(t, json.Unmarshal([]byte(mustReadFile(t, "../packaging/grafana/dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$instance", ".*", "$service", ".*", "$__rate_interval", "1m")
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expression))
		}
	}
	return queries
}

func TestPrometheusEvaluatesAlertsAndDashboard(t *testing.T) {
	t.Parallel()
	env := newWebEnv(t, 2, "--http", httpAddress)
	env.mustStartPrometheus()
	env.mustOpenConnections(netlab.IPv4, 10)
	env.mustRun("service", "add", getVIPAddrPort(netlab.IPv4, 81), "--name", "empty")
	for _, expression := range []string{
		`sum(lbctl_backend_connections_total{service="web"}) >= 10`,
		`ALERTS{alertname="LbctlServiceHasNoBackend", service="empty"}`,
	} {
		waitUntilWithExtraTime(t, netlab.DefaultTimeout, "Prometheus to have "+expression, func() bool {
			seriesCount, err := env.queryPrometheus(expression)
			return err == nil && seriesCount > 0
		})
	}

	totalSeriesCount := 0
	for _, query := range listDashboardQueries(t) {
		seriesCount, err := env.queryPrometheus(query)
		if err != nil {
			t.Errorf("dashboard query %s: %v", query, err)
		}
		totalSeriesCount += seriesCount
	}
	if totalSeriesCount == 0 {
		t.Error("no dashboard query has a result")
	}
}
