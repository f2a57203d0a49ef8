package health

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/lbctl/lbctl/internal/spec"
)

const (
	// maxBodySize is the number of body bytes that a probe searches.
	maxBodySize = 64 << 10
	// maxResponseSize limits the bytes that a probe reads, including headers and chunk framing.
	maxResponseSize = 512 << 10
	userAgent       = "lbctl-health"
)

// probeHTTPOrGRPC sends the check's request on conn, on which any TLS handshake has completed.
func probeHTTPOrGRPC(ctx context.Context, conn net.Conn, target Target) error {
	if target.Check.Type == spec.GRPCCheck {
		return probeGRPC(ctx, conn, target)
	}
	return probeHTTP(conn, target)
}

// getAuthority returns the value of the Host header: the check's host, or else the VIP and the probed port.
func (t Target) getAuthority() string {
	return cmp.Or(t.Check.Host, netip.AddrPortFrom(t.Key.Service.VIP, t.Address.Port()).String())
}

// probeHTTP sends one GET request, and validates the response's status and body. It does not follow redirects.
func probeHTTP(conn net.Conn, target Target) error {
	const requestFormat = "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: %s\r\nAccept: */*\r\nConnection: close\r\n\r\n"
	check := target.Check
	// Package spec has validated the path and the host, so neither needs escaping.
	if _, err := fmt.Fprintf(conn, requestFormat, check.Path, target.getAuthority(), userAgent); err != nil {
		return explainProtocolError(target, "HTTP response", err)
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxResponseSize))
	response, err := readFinalResponse(reader) //nolint:bodyclose // Closing the body would read all of it.
	if err != nil {
		return explainProtocolError(target, "HTTP response", err)
	}
	// The body is read even if the check ignores it. Otherwise the server would log an aborted connection.
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBodySize))
	switch {
	case !check.Status.Contains(response.StatusCode):
		return fmt.Errorf("HTTP status %d for %s, expected %s: see the server's log, "+
			"or change the check's path, host or status", response.StatusCode, check.Path, check.Status)
	case bytes.Contains(body, []byte(check.Body)):
		return nil
	case err != nil:
		return explainProtocolError(target, "HTTP body", err)
	}
	return fmt.Errorf("the body of %s, %s, does not contain %s: see the server's log, or change the check's body",
		check.Path, quoteTruncated(strings.TrimSpace(string(body))), quoteTruncated(check.Body))
}

// readFinalResponse skips interim responses, such as 103 Early Hints.
func readFinalResponse(reader *bufio.Reader) (*http.Response, error) {
	for {
		response, err := http.ReadResponse(reader, nil)
		if err != nil || response.StatusCode >= http.StatusOK || response.StatusCode == http.StatusSwitchingProtocols {
			return response, err
		}
	}
}
