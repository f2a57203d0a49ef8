package api_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
)

// mustStartServer serves handler on a temporary Unix socket, and returns a client of that socket.
func mustStartServer(t *testing.T, handler http.HandlerFunc) *api.Client {
	t.Helper()
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: handler}
	t.Cleanup(func() { server.Close() })
	go server.Serve(listener) //nolint:errcheck // Serve returns when the test closes the server.
	return api.NewClient(socket)
}

func newFixedHandler(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

// expectError checks the code of err, that its message contains text, and which sentinel errors it matches.
func expectError(t *testing.T, err error, code api.ErrorCode, text string) {
	t.Helper()
	failure, ok := errors.AsType[*api.Error](err)
	if !ok || failure.Code != code || !strings.Contains(failure.Message, text) {
		t.Fatalf("error = %#v, expected code %s and the text %q", err, code, text)
	}
	for sentinel, sentinelCode := range map[error]api.ErrorCode{
		api.ErrUnknownService: api.CodeUnknownService,
		api.ErrUnreachable:    api.CodeUnreachable,
	} {
		if expected := code == sentinelCode; errors.Is(err, sentinel) != expected {
			t.Errorf("errors.Is(%q, %q) = %t, expected %t", err, sentinel, !expected, expected)
		}
	}
}

func TestErrorResponses(t *testing.T) {
	for _, test := range []struct {
		name         string
		status       int
		body         string
		expectedCode api.ErrorCode
		expectedText string
	}{
		{"422 with a code", 422, `{"error":"disk is full","code":"storage_full"}`, api.CodeStorageFull, "disk is full"},
		{"404", 404, `{"error":"no service","code":"unknown_service"}`, api.CodeUnknownService, "no service"},
		{"future code", 404, `{"error":"no pool","code":"unknown_pool"}`, "unknown_pool", "no pool"},
		{"404 from lbctl 0.1.0", 404, `{"error":"no service"}`, api.CodeUnknownService, "no service"},
		{"422 from lbctl 0.1.0", 422, `{"error":"bad weight"}`, api.CodeInternal, "bad weight"},
		{"unknown path", 404, "404 page not found\n", api.CodeInternal, `"404 Not Found"`},
		{"truncated", 200, `{"version":`, api.CodeUnreachable, "safe to repeat"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := mustStartServer(t, newFixedHandler(test.status, test.body)).Status(t.Context())
			expectError(t, err, test.expectedCode, test.expectedText)
		})
	}
}

func TestMissingSocketIsUnreachable(t *testing.T) {
	_, err := api.NewClient(filepath.Join(t.TempDir(), "s")).Status(t.Context())
	expectError(t, err, api.CodeUnreachable, "lbctl run")
}

func TestFailureInStreamHasCode(t *testing.T) {
	body := `{"port":80}` + "\n" + `{"error":"read map","code":"kernel_failure"}` + "\n"
	client := mustStartServer(t, newFixedHandler(http.StatusOK, body))
	flowCount := 0
	err := client.Flows(t.Context(), api.FlowQuery{}, func(api.Flow) error {
		flowCount++
		return nil
	})
	expectError(t, err, api.CodeKernelFailure, "read map")
	if flowCount != 1 {
		t.Errorf("%d flows were visited before the failure, expected 1", flowCount)
	}
}

// A nil Apply.Services must encode as null, which the daemon rejects. An empty array would remove every service.
func TestApplyEncodesNilServicesAsNull(t *testing.T) {
	client := mustStartServer(t, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) != `{"services":null}` {
			t.Errorf("request body = %s, expected null services", body)
		}
		fmt.Fprint(w, "{}")
	})
	if _, err := client.Apply(t.Context(), api.Apply{}); err != nil {
		t.Fatal(err)
	}
}

func TestCanceledStreamReturnsContextError(t *testing.T) {
	client := mustStartServer(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintln(w, `{"lost":0}`)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := client.Capture(ctx, api.CaptureQuery{}, func(api.CaptureRecord) error {
		cancel()
		return nil
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("error = %v, expected %v", err, context.Canceled)
	}
}

func TestFollowReportsEachOutageOnce(t *testing.T) {
	// A response that ends inside a JSON value is what a client sees when the daemon is killed.
	responses := make(chan string, 4)
	responses <- `{"id":7}{"id":`
	responses <- `{"id":`
	responses <- `{"id":9}{"id":`
	responses <- `not JSON`
	afterParameters := make(chan string, cap(responses))
	client := mustStartServer(t, func(w http.ResponseWriter, r *http.Request) {
		afterParameters <- r.FormValue("after")
		fmt.Fprint(w, <-responses)
	})
	var yielded []string
	for event, err := range client.Follow(t.Context(), 0) {
		switch {
		case errors.Is(err, api.ErrUnreachable):
			yielded = append(yielded, "outage")
		case err != nil:
			yielded = append(yielded, "error")
		default:
			yielded = append(yielded, fmt.Sprint(event.ID))
		}
	}
	const expected = "7 outage 9 outage error"
	if actual := strings.Join(yielded, " "); actual != expected {
		t.Fatalf("Follow yielded %q, expected %q", actual, expected)
	}
	for _, expectedAfter := range []string{"0", "7", "7", "9"} {
		if actual := <-afterParameters; actual != expectedAfter {
			t.Errorf("request had after=%s, expected %s", actual, expectedAfter)
		}
	}
}
