package compat

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/server/web"
	"github.com/lbctl/lbctl/internal/testutil/apitest"
)

var (
	seriesPattern = regexp.MustCompile(`^(lbctl_\w+)(\{.*\})? `)
	labelPattern  = regexp.MustCompile(`(\w+)="([^"]*)"`)
	alertPattern  = regexp.MustCompile(`alert: \w+`)
)

// enumeratedLabels lists the labels whose values package web defines. Other labels take values from the snapshot.
var enumeratedLabels = []string{"cause", "le", "state"}

// sampleSource is a balancer that exports every metric.
type sampleSource struct{}

func (sampleSource) Snapshot(context.Context) (api.Snapshot, error) {
	return apitest.NewSnapshot(1, 1), nil
}

func (sampleSource) Events() []*api.Event { return nil }

// The golden file lists the released metrics and labels, which must not be renamed or removed.
func TestMetrics(t *testing.T) {
	server := web.NewServer(sampleSource{}, web.NewChangeLatency(web.CauseCommand, web.CauseHealth))
	response := httptest.NewRecorder()
	server.Handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	var lines []string
	for line := range strings.Lines(response.Body.String()) {
		if nameAndType, ok := strings.CutPrefix(line, "# TYPE lbctl_"); ok {
			lines = append(lines, "lbctl_"+strings.TrimSpace(nameAndType))
		}
		series := seriesPattern.FindStringSubmatch(line)
		if series == nil {
			continue
		}
		for _, label := range labelPattern.FindAllStringSubmatch(series[2], -1) {
			description := fmt.Sprintf("%s label %s", series[1], label[1])
			if slices.Contains(enumeratedLabels, label[1]) {
				description += " = " + label[2]
			}
			lines = append(lines, description)
		}
	}
	expectGoldenLines(t, "metrics.txt", lines)
}

func TestAlertNames(t *testing.T) {
	rules, err := os.ReadFile(filepath.Join(repositoryRoot, "packaging/prometheus/alerts.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	expectGoldenLines(t, "alerts.txt", alertPattern.FindAllString(string(rules), -1))
}

// These labels are values of metric labels, and keys in the JSON of 'lbctl status' and 'lbctl decap'.
func TestPacketCounterLabels(t *testing.T) {
	var lines []string
	for counter, labels := range map[string][]string{
		"drop":    bpf.DropReasonLabels(),
		"handled": bpf.HandledLabels(),
		"decap":   bpf.DecapLabels(),
	} {
		for _, label := range labels {
			lines = append(lines, counter+" "+label)
		}
	}
	expectGoldenLines(t, "packet_counters.txt", lines)
}
