// Package api defines the types of lbctl's control API, and its Go client. The API is JSON over HTTP on a Unix
// socket.
//
// A balancer is one host that runs the lbctl daemon. A service is a VIP with ports and a protocol, and its backends
// are the servers that receive its traffic. The spec is the stored configuration of all services. Each flow hashes to
// one slot of its service's hash table, and the slot's owner is the backend that receives it. docs/glossary.md
// defines the other terms.
package api

import "context"

// A Balancer is the set of operations that the API offers. Both the daemon and [Client] implement it.
type Balancer interface {
	Inspector
	// Status returns the state of the balancer and of its services.
	Status(ctx context.Context) (Status, error)
	// Services lists the services in address order.
	Services(ctx context.Context) ([]Service, error)
	// Backends lists the backends of one service, or of all services if service is empty.
	Backends(ctx context.Context, service string) ([]Backend, error)
	// Snapshot returns the status and every backend, read at one instant.
	Snapshot(ctx context.Context) (Snapshot, error)
	// Spec returns the stored configuration of every service.
	Spec(ctx context.Context) ([]ServiceSpec, error)
	// Change edits one service. It returns after the change is stored and installed in the kernel.
	Change(ctx context.Context, change Change) (Result, error)
	// Apply replaces all services. It returns after they are stored and installed in the kernel.
	Apply(ctx context.Context, apply Apply) (ApplyResult, error)
	// Node returns the balancer's readiness. Unlike Status, its cost does not grow with the number of services.
	Node(ctx context.Context) (Node, error)
	// SetNode takes the whole balancer out of service, or returns it to service.
	SetNode(ctx context.Context, change NodeChange) (NodeResult, error)
}

// An Inspector is the set of diagnostic operations. None of them affects forwarding.
type Inspector interface {
	// Explain reports which backend receives a flow's packets, and why.
	Explain(ctx context.Context, query ExplainQuery) (Explanation, error)
	// Flows calls visit for each tracked flow that matches query, and stops at the first error from visit.
	Flows(ctx context.Context, query FlowQuery, visit func(Flow) error) error
	// Capture calls visit for each record of a packet capture, and stops at the first error from visit.
	Capture(ctx context.Context, query CaptureQuery, visit func(CaptureRecord) error) error
	// Doctor checks the configuration of the daemon's host and of the backends.
	Doctor(ctx context.Context, query DoctorQuery) (Diagnosis, error)
}
