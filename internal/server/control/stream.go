//go:build linux

package control

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/report"
)

// flushPolicy selects between throughput and latency for a streamed response.
type flushPolicy int

const (
	bufferRecords flushPolicy = iota
	flushEachRecord
)

// handleStream returns the handler of an endpoint that responds with one line of JSON per record. If serve
// fails after the first record, the HTTP status is already sent, so the last line is an [api.Failure].
func handleStream[Query, Record any](
	serve func(context.Context, Query, func(Record) error) error, policy flushPolicy,
) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query, err := readRequest[Query](r)
		if err != nil {
			writeError(w, err)
			return
		}
		// net/http detects a disconnected client only after the request body has been read to its end.
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			writeError(w, api.NewError(api.CodeInvalidRequest, fmt.Errorf("read the request: %w", err)))
			return
		}

		w.Header().Set("Content-Type", "application/x-ndjson")
		encoder := jsontext.NewEncoder(w, encodeOptions)
		hasStarted := false
		err = serve(r.Context(), query, func(record Record) error {
			hasStarted = true
			if err := json.MarshalEncode(encoder, record); err != nil {
				return err
			}
			if policy == flushEachRecord {
				return http.NewResponseController(w).Flush()
			}
			return nil
		})
		switch {
		case err != nil && hasStarted:
			_ = writeJSONLine(w, report.DescribeFailure(err)) // This fails only if the client has disconnected.
		case err != nil:
			writeError(w, err)
		}
	}
}
