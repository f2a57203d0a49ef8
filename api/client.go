package api

import (
	"context"
	"net"
	"net/http"
	"net/url"
)

// A Client sends requests to a daemon. It is safe for concurrent use.
//
// A request that the daemon rejects or does not receive fails with an [*Error]. A request has no timeout other
// than the deadline of its context.
type Client struct {
	httpClient http.Client
}

var _ Balancer = (*Client)(nil)

// NewClient returns a client of the daemon that listens on the Unix socket at the path socket.
func NewClient(socket string) *Client {
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dialDaemon(ctx, socket) },
		// A connection for each request keeps the client usable across restarts of the daemon.
		DisableKeepAlives: true,
	}
	return &Client{httpClient: http.Client{Transport: transport}}
}

// Status returns the state of the balancer and of its services.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return callEndpoint[Status](ctx, c, http.MethodGet, "status", nil)
}

// Services lists the services in address order.
func (c *Client) Services(ctx context.Context) ([]Service, error) {
	return callEndpoint[[]Service](ctx, c, http.MethodGet, "services", nil)
}

// Backends lists the backends of one service, or of all services if service is empty.
func (c *Client) Backends(ctx context.Context, service string) ([]Backend, error) {
	return callEndpoint[[]Backend](ctx, c, http.MethodGet, "backends?service="+url.QueryEscape(service), nil)
}

// Snapshot returns the status and every backend, read at one instant.
func (c *Client) Snapshot(ctx context.Context) (Snapshot, error) {
	return callEndpoint[Snapshot](ctx, c, http.MethodGet, "snapshot", nil)
}

// Spec returns the stored configuration of every service.
func (c *Client) Spec(ctx context.Context) ([]ServiceSpec, error) {
	return callEndpoint[[]ServiceSpec](ctx, c, http.MethodGet, "spec", nil)
}

// Change edits one service. It returns after the change is stored and installed in the kernel.
func (c *Client) Change(ctx context.Context, change Change) (Result, error) {
	return callEndpoint[Result](ctx, c, http.MethodPost, "changes", change)
}

// Apply replaces all services. It returns after they are stored and installed in the kernel.
func (c *Client) Apply(ctx context.Context, apply Apply) (ApplyResult, error) {
	return callEndpoint[ApplyResult](ctx, c, http.MethodPut, "spec", apply)
}

// Node reports whether the balancer is ready to receive traffic.
func (c *Client) Node(ctx context.Context) (Node, error) {
	return callEndpoint[Node](ctx, c, http.MethodGet, "node", nil)
}

// SetNode takes the whole balancer out of service, or returns it to service.
func (c *Client) SetNode(ctx context.Context, change NodeChange) (NodeResult, error) {
	return callEndpoint[NodeResult](ctx, c, http.MethodPut, "node", change)
}

// Explain reports which backend receives a flow's packets, and why.
func (c *Client) Explain(ctx context.Context, query ExplainQuery) (Explanation, error) {
	return callEndpoint[Explanation](ctx, c, http.MethodPost, "explain", query)
}

// Flows calls visit for each tracked flow that matches query, in no particular order.
func (c *Client) Flows(ctx context.Context, query FlowQuery, visit func(Flow) error) error {
	return streamRecords(ctx, c, "flows", query, visit)
}

// Capture calls visit for each record of a packet capture, until ctx ends or query.Count packets are captured.
func (c *Client) Capture(ctx context.Context, query CaptureQuery, visit func(CaptureRecord) error) error {
	return streamRecords(ctx, c, "capture", query, visit)
}

// Doctor checks the configuration of the daemon's host and of the backends.
func (c *Client) Doctor(ctx context.Context, query DoctorQuery) (Diagnosis, error) {
	return callEndpoint[Diagnosis](ctx, c, http.MethodPost, "doctor", query)
}
