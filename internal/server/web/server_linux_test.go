package web

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/lbctl/lbctl/api"
)

func newTestHandler(source Source) http.Handler {
	return NewServer(source, NewChangeLatency(CauseCommand)).Handler
}

func sendRequest(handler http.Handler, method, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(method, path, nil))
	return response
}

func expectSubstrings(t *testing.T, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			t.Errorf("%q is missing from:\n%.4000s", substring, text)
		}
	}
}

func TestResponses(t *testing.T) {
	ready := &fakeSource{}
	drained := &fakeSource{node: api.Node{Unready: "the node is drained"}}
	failing := &fakeSource{err: errors.New("no maps")}
	for _, test := range []struct {
		source         Source
		method, path   string
		expectedStatus int
		expectedText   string
	}{
		{ready, "GET", "/healthz", 200, "ok"},
		{drained, "GET", "/healthz", 503, "the node is drained"},
		{failing, "GET", "/healthz", 503, "no maps"},
		{failing, "GET", "/metrics", 503, "no maps"},
		{ready, "GET", "/metrics", 200, "go_goroutines"},
		{ready, "GET", "/", 200, "<title>"},
		{ready, "GET", "/state.json?service=missing", 200, `"backends":[]`},
		{ready, "GET", "/v1/spec", 404, ""},
		{ready, "POST", "/v1/changes", 405, ""},
		{ready, "PUT", "/healthz", 405, ""},
	} {
		response := sendRequest(newTestHandler(test.source), test.method, test.path)
		if response.Code != test.expectedStatus || !strings.Contains(response.Body.String(), test.expectedText) {
			t.Errorf("%s %s: status %d with body %.200q, expected %d with %q",
				test.method, test.path, response.Code, response.Body, test.expectedStatus, test.expectedText)
		}
		if response.Header().Get("Content-Security-Policy") == "" {
			t.Errorf("%s %s: the response has no Content-Security-Policy", test.method, test.path)
		}
	}
}

// A blockedWriter simulates a client that reads nothing until it disconnects.
type blockedWriter struct {
	http.ResponseWriter
	disconnected chan struct{}
}

func (w blockedWriter) Write([]byte) (int, error) {
	<-w.disconnected
	return 0, net.ErrClosed
}

func TestBlockedScrapesAreLimitedAndDoNotAffectHealthz(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := newTestHandler(&fakeSource{})
		expectStatus := func(path string, expected int) {
			t.Helper()
			synctest.Wait()
			if actual := sendRequest(handler, http.MethodGet, path).Code; actual != expected {
				t.Errorf("GET %s: status %d, expected %d", path, actual, expected)
			}
		}
		disconnected := make(chan struct{})
		for range maxConcurrentScrapes {
			writer := blockedWriter{ResponseWriter: httptest.NewRecorder(), disconnected: disconnected}
			go handler.ServeHTTP(writer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		}
		expectStatus("/metrics", http.StatusServiceUnavailable)
		expectStatus("/healthz", http.StatusOK)
		close(disconnected)
		expectStatus("/metrics", http.StatusOK)
	})
}

func TestPageStateOmitsCallersAndHealthCheckSettings(t *testing.T) {
	body := sendRequest(newTestHandler(&fakeSource{serviceCount: 2}), http.MethodGet, "/state.json").Body.String()
	expectSubstrings(t, body, "service.set", `"type":"http"`)
	if strings.Contains(body, "secret") {
		t.Errorf("/state.json reveals a secret:\n%.2000s", body)
	}
}
