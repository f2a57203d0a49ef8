//go:build linux

package control

import (
	"bufio"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/report"
)

const responseBufferBytes = 64 << 10

// The API has the JSON semantics of encoding/json v1: field names match in any case, omitempty omits zero
// numbers and false, and map keys are sorted.
var (
	encodeOptions = jsonv1.DefaultOptionsV1()
	decodeOptions = json.JoinOptions(jsonv1.DefaultOptionsV1(), json.RejectUnknownMembers(true))
)

// readRequest decodes the first JSON value in the body of r. An unknown field is an error.
func readRequest[Request any](r *http.Request) (Request, error) {
	var request Request
	if err := json.UnmarshalDecode(jsontext.NewDecoder(r.Body, decodeOptions), &request); err != nil {
		return request, api.NewError(api.CodeInvalidRequest, fmt.Errorf("read the request: %w", err))
	}
	return request, nil
}

// writeJSONLine writes value and a newline. A large value is written incrementally, so the client can decode
// the start while the rest is being encoded.
func writeJSONLine(w io.Writer, value any) error {
	return json.MarshalEncode(jsontext.NewEncoder(w, encodeOptions), value)
}

// writeResult responds with result, or with err if err is not nil.
func writeResult(w http.ResponseWriter, result any, err error) {
	if err != nil {
		writeError(w, err)
		return
	}
	writeResponse(w, http.StatusOK, result)
}

// writeError responds with status 404 for an unknown service, and with status 422 for every other error.
func writeError(w http.ResponseWriter, err error) {
	failure := report.DescribeFailure(err)
	status := http.StatusUnprocessableEntity
	if failure.Code == api.CodeUnknownService {
		status = http.StatusNotFound
	}
	writeResponse(w, status, failure)
}

func writeResponse(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// Writing fails only if the client has disconnected.
	buffer := bufio.NewWriterSize(w, responseBufferBytes)
	_ = writeJSONLine(buffer, body)
	_ = buffer.Flush()
}
