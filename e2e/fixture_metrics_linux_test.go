package e2e

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The tests pass httpAddress to --http. Each balancer has its own loopback interface, so they do not conflict.
const (
	httpAddress = "127.0.0.1:9100"
	httpBaseURL = "http://" + httpAddress
)

// newHTTPClient returns a client that connects from the network namespace of host.
func newHTTPClient(host *netlab.Host) *http.Client {
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		return host.Dial(network, netip.MustParseAddrPort(address))
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true}
	return &http.Client{Timeout: netlab.DefaultTimeout, Transport: transport}
}

// fetchURL sends a GET request from host.
func fetchURL(host *netlab.Host, url string) (statusCode int, body string, _ error) {
	response, err := newHTTPClient(host).Get(url)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, string(content), err
}

// metricSamples maps a Prometheus series, written as in `name{label="value"}`, to its value.
type metricSamples map[string]float64

// mustScrapeMetrics reads /metrics from httpAddress on host.
func mustScrapeMetrics(t testing.TB, host *netlab.Host) metricSamples {
	t.Helper()
	_, body, err := fetchURL(host, httpBaseURL+"/metrics")
	testutil.Must(t, err)
	samples := metricSamples{}
	for line := range strings.Lines(body) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		series, valueText, _ := strings.CutLast(strings.TrimSpace(line), " ")
		value, err := strconv.ParseFloat(valueText, 64)
		testutil.Must(t, err)
		samples[series] = value
	}
	return samples
}

// sumMatching returns the sum of the series that contain every one of substrings.
func (s metricSamples) sumMatching(substrings ...string) float64 {
	var sum float64
	for series, value := range s {
		isMissing := func(substring string) bool { return !strings.Contains(series, substring) }
		if !slices.ContainsFunc(substrings, isMissing) {
			sum += value
		}
	}
	return sum
}

// expectValues expects s to contain each series of expected, with the same value.
func (s metricSamples) expectValues(t testing.TB, expected metricSamples) {
	t.Helper()
	for series, expectedValue := range expected {
		if actual, isPresent := s[series]; !isPresent || actual != expectedValue {
			t.Errorf("%s = %v (present: %t), expected %v", series, actual, isPresent, expectedValue)
		}
	}
}

func (env *testEnv) mustScrapeMetrics() metricSamples {
	env.t.Helper()
	return mustScrapeMetrics(env.t, env.Balancer.Host)
}

// getMetric returns the value of a metric that must have exactly one series.
func (env *testEnv) getMetric(name string) float64 {
	env.t.Helper()
	var values []float64
	for series, value := range env.mustScrapeMetrics() {
		if series == name || strings.HasPrefix(series, name+"{") {
			values = append(values, value)
		}
	}
	if len(values) != 1 {
		env.t.Fatalf("metric %s has the values %v, expected exactly one", name, values)
	}
	return values[0]
}
