//go:build linux

package top

import (
	"context"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
)

// newSnapshot returns an idle service and a busy service, each with a backend that is down and one that is active.
// The busy service's backends have forwarded packetCount and 3*packetCount packets of 100 bytes.
func newSnapshot(unixSeconds int64, packetCount uint64) api.Snapshot {
	snapshot := api.Snapshot{
		Time:  time.Unix(unixSeconds, 0),
		Drops: map[string]uint64{"too_big": packetCount},
	}
	for index, name := range []string{"idle", "busy-" + strings.Repeat("x", 58)} {
		address := api.Address{VIP: netip.AddrFrom4([4]byte{203, 0, 113, byte(index)}), Protocol: api.TCP}
		newTraffic := func(multiplier uint64) api.Traffic {
			packets := uint64(index) * packetCount * multiplier
			return api.Traffic{Packets: packets, Bytes: 100 * packets}
		}
		snapshot.Services = append(snapshot.Services, api.Service{
			Address: address, Name: name, ActiveBackends: 1, Traffic: newTraffic(4),
		})
		downBackend := api.Backend{
			Service: address, State: api.Down, Problem: "refused\x1b[2J\r\n", Traffic: newTraffic(1),
		}
		downBackend.Address.Addr = netip.MustParseAddr("192.0.2.1")
		activeBackend := api.Backend{Service: address, State: api.Active, Healthy: true, Traffic: newTraffic(3)}
		activeBackend.Address.Addr = netip.MustParseAddr("2001:db8:1234:5678:9abc:def0:1234:5678")
		snapshot.Backends = append(snapshot.Backends, downBackend, activeBackend)
	}
	return snapshot
}

func TestFrameRates(t *testing.T) {
	for _, test := range []struct {
		name          string
		previousCount uint64
		expectedRate  float64
	}{
		{"counters increased", 1000, 500},
		{"counters were reset", 9000, 1000},
	} {
		frame := newFrame(newSnapshot(10, test.previousCount), newSnapshot(12, 2000), api.Address{})
		expectedTotals := trafficRates{Packets: 4 * test.expectedRate, Bits: 3200 * test.expectedRate}
		if frame.trafficRates != expectedTotals {
			t.Errorf("%s: totals = %+v, expected %+v", test.name, frame.trafficRates, expectedTotals)
		}
		if actual := frame.DropRates["too_big"]; actual != test.expectedRate {
			t.Errorf("%s: drop rate = %v, expected %v", test.name, actual, test.expectedRate)
		}
		if actual := frame.Services[1].Backends[1].TrafficShare; actual != 0.75 {
			t.Errorf("%s: traffic share = %v, expected 0.75", test.name, actual)
		}
	}
}

func TestScreenFitsEveryTerminalSize(t *testing.T) {
	state := screen{frame: newFrame(newSnapshot(1, 0), newSnapshot(2, 1e9), api.Address{})}
	for width := 1; width < 200; width++ {
		for _, height := range []int{1, 6, 9, 50} {
			state.handleKey("j")
			lines := state.renderLines(width, height)
			if len(lines) != height {
				t.Fatalf("%dx%d: %d lines were rendered", width, height, len(lines))
			}
			var allText strings.Builder
			for _, line := range lines {
				text := fitToWidth(line.text, width)
				if utf8.RuneCountInString(text) > width || strings.ContainsAny(text, "\x1b\r\n") {
					t.Fatalf("%dx%d: line %q is too wide or has a control character", width, height, text)
				}
				allText.WriteString(text)
			}
			isComplete := strings.Contains(allText.String(), "refused") && strings.Contains(allText.String(), "3.0G")
			if width >= 40 && height == 50 && !isComplete {
				t.Fatalf("%dx%d: the failure reason or the packet rate is missing from %q", width, height, lines)
			}
		}
	}
}

func TestKeysScrollSortAndHideBackends(t *testing.T) {
	const firstBodyLine = 5
	state := screen{frame: newFrame(newSnapshot(1, 0), newSnapshot(2, 10), api.Address{})}
	for _, step := range []struct{ input, expectedPrefix string }{
		{"", "idle"},
		{keyDown + "j", "  2001"},
		{keyPageUp + "k", "idle"},
		{"     ", "  192"},
		{"s", "busy"},
		{"j", "  2001"},
		{"bj", "busy"},
	} {
		for key := range readKeys(strings.NewReader(step.input)) {
			state.handleKey(key)
		}
		if actual := state.renderLines(200, 8)[firstBodyLine].text; !strings.HasPrefix(actual, step.expectedPrefix) {
			t.Errorf("after input %q: first row = %q, expected prefix %q", step.input, actual, step.expectedPrefix)
		}
	}
}

func TestFormatSI(t *testing.T) {
	for value, expected := range map[float64]string{
		0: "0", 0.44: "0.4", 12.4: "12", 999.4: "999", 999.6: "1.0k", 999_960: "1.0M", 4.2e10: "42.0G",
	} {
		if actual := formatSI(value); actual != expected {
			t.Errorf("formatSI(%v) = %s, expected %s", value, actual, expected)
		}
	}
}

// A scriptedSource returns one snapshot for each of its timestamps. A timestamp of 0 simulates a stopped daemon.
type scriptedSource struct{ timestamps []int64 }

func (s *scriptedSource) Snapshot(context.Context) (api.Snapshot, error) {
	timestamp := s.timestamps[0]
	s.timestamps = s.timestamps[1:]
	if timestamp == 0 {
		return api.Snapshot{}, api.ErrUnreachable
	}
	return newSnapshot(timestamp, 10*uint64(timestamp)), nil
}

func TestRunSkipsCachedSnapshotsAndSurvivesRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr strings.Builder
		env := &command.Environment{Stdout: &stdout, Stderr: &stderr}
		source := &scriptedSource{timestamps: []int64{1, 1, 2, 0, 0, 5}}
		options := Options{Service: "idle", Interval: time.Second, FrameCount: 2}
		if err := Run(t.Context(), env, source, options); err != nil {
			t.Fatal(err)
		}
		if strings.Count(stdout.String(), "too_big 10/s") != 2 || strings.Contains(stdout.String(), "busy") {
			t.Errorf("expected two frames with 10 drops per second and only the service idle, got:\n%s", &stdout)
		}
		if stderr.String() != command.ReconnectingMessage+"\n" {
			t.Errorf("stderr = %q, expected one report of the outage", &stderr)
		}
	})
}
