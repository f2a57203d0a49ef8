package web

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

const repositoryRoot = "../../.."

// scrapeMetrics returns the metrics of the sample state from apitest.NewSnapshot, with two services.
func scrapeMetrics() string {
	return sendRequest(newTestHandler(&fakeSource{serviceCount: 2}), http.MethodGet, "/metrics").Body.String()
}

func mustReadRepositoryFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(repositoryRoot, path))
	testutil.Must(t, err)
	return string(content)
}

func TestMetricsHaveSnapshotValues(t *testing.T) {
	const expectedLines = `lbctl_ready 1
lbctl_flows 250
lbctl_dropped_packets_total{reason="too_big"} 0
lbctl_service_info{service="s2",address="203.0.113.1:2/tcp",mode="l2",hash="maglev"} 1
lbctl_service_slots{service="s2",state="settled"} 90
lbctl_service_fingerprint{service="s1"} 2.81474976710655e+14
lbctl_backend_packets_total{service="s2",backend="192.0.2.3"} 300
lbctl_backend_healthy{service="s2",backend="192.0.2.1"} 0
lbctl_bgp_peer_established{peer="10.0.0.2"} 0
lbctl_bgp_peer_bfd_up{peer="10.0.0.1"} 1
lbctl_bgp_route_demoted{vip="203.0.113.1"} 1
lbctl_cluster_peer_connected{peer="10.9.0.2:7946"} 0
lbctl_cluster_sent_flows_total{peer="10.9.0.2:7946"} 5
`
	expectSubstrings(t, scrapeMetrics(), strings.SplitAfter(expectedLines, "\n")...)
}

func TestPromtoolAcceptsMetricsAndAlertRules(t *testing.T) {
	promtool := testutil.RequireProgram(t, "promtool")
	for _, arguments := range []string{"check metrics", "check rules alerts.yaml", "test rules alerts_test.yaml"} {
		cmd := exec.Command(promtool, strings.Fields(arguments)...)
		cmd.Dir = filepath.Join(repositoryRoot, "packaging/prometheus")
		cmd.Stdin = strings.NewReader(scrapeMetrics())
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", arguments, err, output)
		}
	}
}

func TestEveryReferencedMetricExists(t *testing.T) {
	metrics := scrapeMetrics()
	for _, path := range []string{
		"docs/metrics.md", "packaging/prometheus/alerts.yaml", "packaging/grafana/dashboard.json",
	} {
		for _, name := range regexp.MustCompile(`lbctl_\w+`).FindAllString(mustReadRepositoryFile(t, path), -1) {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[ {]`).MatchString(metrics) {
				t.Errorf("%s refers to the metric %s, which does not exist", path, name)
			}
		}
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	manual := mustReadRepositoryFile(t, "docs/metrics.md")
	for _, match := range regexp.MustCompile(`# TYPE (lbctl_\w+)`).FindAllStringSubmatch(scrapeMetrics(), -1) {
		if name := match[1]; !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/metrics.md does not mention the metric %s", name)
		}
	}
}

func TestEveryAlertIsDocumentedAndTested(t *testing.T) {
	manual := mustReadRepositoryFile(t, "docs/metrics.md")
	rules := mustReadRepositoryFile(t, "packaging/prometheus/alerts.yaml")
	ruleTests := mustReadRepositoryFile(t, "packaging/prometheus/alerts_test.yaml")
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		name := match[1]
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/metrics.md does not mention the alert %s", name)
		}
		if !strings.Contains(ruleTests, "alertname: "+name+"\n") {
			t.Errorf("alerts_test.yaml has no test in which %s fires", name)
		}
	}
}
