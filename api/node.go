package api

// A Node is the readiness of a balancer to receive traffic.
type Node struct {
	// Unready is the reason why the balancer is not ready, or empty if it is ready.
	Unready string `json:"unready,omitempty"`
	// Drained is true if an operator has taken the balancer out of service.
	Drained bool `json:"drained"`
}

// A NodeChange is a request to drain a balancer (Drained is true), which withdraws its BGP routes, or to return it
// to service (Drained is false).
type NodeChange struct {
	Drained bool `json:"drained"`
	// DryRun computes the result without making the change.
	DryRun bool `json:"dry_run,omitempty"`
}

// A NodeResult describes the effect of a [NodeChange]. In a dry run it describes the predicted effect.
type NodeResult struct {
	Drained bool `json:"drained"`
	// Changed is false if the balancer was already in the requested state.
	Changed bool `json:"changed"`
	DryRun  bool `json:"dry_run"`
	// Notes lists warnings for the operator.
	Notes []string `json:"notes"`
}
