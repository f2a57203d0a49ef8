package web

import (
	"bytes"
	"errors"
	"html"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

var (
	consoleMessagePattern = regexp.MustCompile(`.*:CONSOLE.*`)
	htmlTagPattern        = regexp.MustCompile(`<[^>]*>`)
)

// mustRenderPage runs the status page in headless Chromium for 3.5 seconds of virtual time, and returns the
// serialized DOM. The server and the browser run in a network namespace that has only a loopback interface.
func mustRenderPage(t *testing.T, source Source, urlFragment string) string {
	t.Helper()
	chromium := testutil.RequireProgram(t, "chromium")
	host := testutil.NewHost(t)
	address := netip.MustParseAddrPort("127.0.0.1:9100")
	listener, err := host.Listen(address)
	testutil.Must(t, err)
	server := NewServer(source)
	defer server.Close()
	go server.Serve(listener) //nolint:errcheck // Serve returns when this function closes the server.

	var browserLog bytes.Buffer
	cmd := host.Command(chromium, "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server",
		"--user-data-dir="+t.TempDir(), "--enable-logging=stderr", "--virtual-time-budget=3500", "--dump-dom",
		"http://"+address.String()+"/#"+urlFragment)
	cmd.Stderr = &browserLog
	dom, err := cmd.Output()
	if err != nil {
		t.Fatalf("run chromium: %v\n%s", err, &browserLog)
	}
	for _, message := range consoleMessagePattern.FindAllString(browserLog.String(), -1) {
		// A failing source causes status 503, and Chromium's internal pages write to the same log.
		if !strings.Contains(message, "503") && !strings.Contains(message, "source: chrome://") {
			t.Errorf("unexpected console message: %s", message)
		}
	}
	return string(dom)
}

// extractText returns the text of dom, with single spaces between words and between elements.
func extractText(dom string) string {
	words := strings.Fields(htmlTagPattern.ReplaceAllString(dom, " "))
	return html.UnescapeString(strings.Join(words, " "))
}

// The expected values come from the sample state of apitest.NewSnapshot, which fakeSource serves.
func TestPageShowsThousandServicesAndEscapesMarkup(t *testing.T) {
	t.Parallel()
	dom := mustRenderPage(t, &fakeSource{serviceCount: 1000}, "service=s1000")
	expectSubstrings(t, extractText(dom),
		"Packets 600k per second", "Drops 7 per second",
		"Services 1,000 s1000 600 pkt/s 203.0.113.1:1000/tcp 2 of 3 active s1 ", "800 more",
		"192.0.2.1 down", "192.0.2.3 active 0 25.0% 50.0% 300 ", "90 settled 10 adopting 1 holding",
		"no_service 7/s", "250 of 1,000", "10.0.0.1 AS 65000 BFD up established", "10.9.0.2:7946 unreachable",
		"Tables differ: s1", "note "+untrustedMarkup, "reason "+untrustedMarkup, "event "+untrustedMarkup)
	expectSubstrings(t, dom, "<main>", `<path class="area series-2" d="M`)
	if imageCount := strings.Count(dom, "<img"); imageCount != 1 {
		t.Errorf("the page has %d images, expected only its icon", imageCount)
	}
}

func TestPageFiltersServices(t *testing.T) {
	t.Parallel()
	dom := mustRenderPage(t, &fakeSource{serviceCount: 1000}, "filter=S77")
	expectSubstrings(t, extractText(dom), "Services 11 of 1,000 s77 ", "s779 ")
}

func TestPageReportsFailedPoll(t *testing.T) {
	t.Parallel()
	dom := mustRenderPage(t, &fakeSource{err: errors.New("no maps")}, "")
	expectSubstrings(t, extractText(dom), "The daemon is not responding", "no maps")
}
