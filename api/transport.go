package api

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"syscall"
)

// baseURL has a placeholder for the host, because the transport always dials the Unix socket.
const baseURL = "http://lbctl/v1/"

// decodeOptions disables validation that slows the decoding of large responses from the trusted daemon.
var decodeOptions = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// failurePrefix starts a line of a streamed response that holds a [Failure] instead of a record.
var failurePrefix = []byte(`{"error":`)

func dialDaemon(ctx context.Context, socket string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if errors.Is(err, fs.ErrPermission) {
		message := fmt.Sprintf("permission denied on %s; run this as root, for example with sudo", socket)
		return nil, &Error{Code: CodePermissionDenied, Message: message, Cause: err}
	}
	if err != nil {
		const remedy = "start one with 'lbctl run --interface NAME', or specify its --socket"
		message := fmt.Sprintf("%v on %s (%v); %s", ErrUnreachable, socket, errors.Unwrap(err), remedy)
		return nil, &Error{Code: CodeUnreachable, Message: message, Cause: err}
	}
	return conn, nil
}

// callEndpoint sends one request and decodes its response. A nil argument means that the request has no body.
func callEndpoint[Response any](ctx context.Context, c *Client, method, path string, argument any) (Response, error) {
	var response Response
	body, err := c.sendRequest(ctx, method, path, argument)
	if err != nil {
		return response, err
	}
	defer body.Close()
	err = json.UnmarshalRead(body, &response, decodeOptions)
	return response, classifyDisconnect(err)
}

// streamRecords posts query and calls visit for each line of the response.
func streamRecords[Record any](ctx context.Context, c *Client, path string, query any, visit func(Record) error) error {
	body, err := c.sendRequest(ctx, http.MethodPost, path, query)
	if err != nil {
		return err
	}
	defer body.Close()
	reader := bufio.NewReader(body)
	for {
		line, err := reader.ReadBytes('\n')
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			message := ErrUnreachable.Error() + ": the daemon stopped during the request"
			return &Error{Code: CodeUnreachable, Message: message, Cause: err}
		case bytes.HasPrefix(line, failurePrefix):
			return decodeFailure(bytes.NewReader(line), http.StatusOK)
		}
		var record Record
		if err := json.Unmarshal(line, &record, decodeOptions); err != nil {
			return err
		}
		if err := visit(record); err != nil {
			return err
		}
	}
}

// sendRequest returns the body of a successful response, which the caller must close.
func (c *Client) sendRequest(ctx context.Context, method, path string, argument any) (io.ReadCloser, error) {
	var body bytes.Buffer
	if argument != nil {
		// The v1 options encode a nil slice as null. With the v2 default, an Apply whose Services is nil by
		// mistake would remove every service.
		if err := json.MarshalWrite(&body, argument, jsonv1.DefaultOptionsV1()); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, baseURL+path, &body)
	if err != nil {
		return nil, err
	}
	response, err := c.httpClient.Do(request)
	if err != nil {
		// The outer *url.Error would add the placeholder URL to the message.
		return nil, classifyDisconnect(errors.Unwrap(err))
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, decodeFailure(response.Body, response.StatusCode)
	}
	return response.Body, nil
}

// decodeFailure converts the [Failure] in body to an error.
func decodeFailure(body io.Reader, httpStatus int) *Error {
	var failure Failure
	if err := json.UnmarshalRead(body, &failure, decodeOptions); err != nil {
		message := fmt.Sprintf("unexpected response \"%d %s\" from the daemon; restart it with this version of lbctl",
			httpStatus, http.StatusText(httpStatus))
		return &Error{Code: CodeInternal, Message: message, Cause: err}
	}
	// lbctl 0.1.0 sends no code, and identifies an unknown service by the HTTP status alone.
	defaultCode := CodeInternal
	if httpStatus == http.StatusNotFound {
		defaultCode = CodeUnknownService
	}
	return &Error{Code: cmp.Or(failure.Code, defaultCode), Message: failure.Error}
}

// classifyDisconnect returns an error with [CodeUnreachable] if err means that the daemon closed the connection.
// It returns any other err, including nil, unchanged.
func classifyDisconnect(err error) error {
	isDisconnect := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	if !isDisconnect {
		return err
	}
	message := ErrUnreachable.Error() + ": the daemon stopped during the request, so a change may or may not " +
		"have been applied; the request is safe to repeat after the daemon restarts"
	return &Error{Code: CodeUnreachable, Message: message, Cause: err}
}
