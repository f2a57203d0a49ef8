package health

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"google.golang.org/protobuf/encoding/protowire"
)

// These constants come from the gRPC wire protocol and its health checking protocol, grpc.health.v1.
const (
	grpcHealthCheckPath = "/grpc.health.v1.Health/Check"
	// grpcPrefixSize is the size of the compression flag and the length that precede each message.
	grpcPrefixSize = 5

	// The protobuf field numbers of HealthCheckRequest.service and HealthCheckResponse.status.
	requestServiceField = 1
	responseStatusField = 1

	// The values of HealthCheckResponse.status.
	servingStatusUnknown    = 0
	servingStatusServing    = 1
	servingStatusNotServing = 2

	// The values of the grpc-status trailer.
	grpcCodeOK            = "0"
	grpcCodeNotFound      = "5"
	grpcCodeUnimplemented = "12"
)

// probeGRPC calls the standard gRPC health service on conn, and succeeds if the status is SERVING.
func probeGRPC(ctx context.Context, conn net.Conn, target Target) error {
	body, trailer, err := callHealthService(ctx, conn, target)
	if err != nil {
		return explainProtocolError(target, "gRPC response", cmp.Or(ctx.Err(), err))
	}
	switch code := trailer.Get("Grpc-Status"); code {
	case grpcCodeOK:
	case "":
		return errors.New("the server supports HTTP/2 but not gRPC: " +
			"verify that the check type matches the server's protocol")
	case grpcCodeNotFound:
		return fmt.Errorf("gRPC service %q is unknown to the server's health service: change the check's service",
			target.Check.Service)
	case grpcCodeUnimplemented:
		return errors.New("the server has no gRPC health service: register grpc.health.v1, or use a tcp check")
	default:
		return fmt.Errorf("gRPC status %s, %s: see the server's log",
			quoteTruncated(code), quoteTruncated(trailer.Get("Grpc-Message")))
	}
	switch parseServingStatus(body) {
	case servingStatusServing:
		return nil
	case servingStatusNotServing:
		return errors.New("the gRPC health status is NOT_SERVING: see the server's log")
	}
	return errors.New("the gRPC health status is UNKNOWN: see the server's log")
}

// callHealthService sends one health request over HTTP/2, and returns the response's body and gRPC trailer.
func callHealthService(ctx context.Context, conn net.Conn, target Target) ([]byte, http.Header, error) {
	// conn already provides any TLS, so the transport uses cleartext HTTP/2. The anonymous struct prevents the
	// transport from detecting a *tls.Conn.
	transport := &http.Transport{
		Protocols:              new(http.Protocols),
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxBodySize,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return struct{ net.Conn }{conn}, nil
		},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	client, err := transport.NewClientConn(ctx, "http", target.Address.String())
	if err != nil {
		return nil, nil, err
	}
	defer client.Close()

	request, err := newHealthRequest(ctx, target)
	if err != nil {
		return nil, nil, err
	}
	response, err := client.RoundTrip(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBodySize))
	if len(response.Trailer) == 0 {
		// A call that fails immediately has a "Trailers-Only" response, whose status is in the header.
		return body, response.Header, err
	}
	return body, response.Trailer, err
}

func newHealthRequest(ctx context.Context, target Target) (*http.Request, error) {
	message := protowire.AppendTag(nil, requestServiceField, protowire.BytesType)
	message = protowire.AppendString(message, target.Check.Service)
	const uncompressed = 0
	body := binary.BigEndian.AppendUint32([]byte{uncompressed}, uint32(len(message)))
	body = append(body, message...)

	scheme := "http"
	if target.Check.TLS {
		scheme = "https"
	}
	url := scheme + "://" + target.Address.String() + grpcHealthCheckPath
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Host = target.getAuthority()
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}, "User-Agent": {userAgent}}
	return request, nil
}

// parseServingStatus returns the status in a length-prefixed HealthCheckResponse. It returns servingStatusUnknown
// if body is malformed or compressed.
func parseServingStatus(body []byte) uint64 {
	if len(body) < grpcPrefixSize || body[0] != 0 {
		return servingStatusUnknown
	}
	var status uint64
	for message := body[grpcPrefixSize:]; len(message) > 0; {
		fieldNumber, wireType, size := protowire.ConsumeField(message)
		if size < 0 {
			return servingStatusUnknown
		}
		if fieldNumber == responseStatusField && wireType == protowire.VarintType {
			status, _ = protowire.ConsumeVarint(message[protowire.SizeTag(fieldNumber):])
		}
		message = message[size:]
	}
	return status
}
