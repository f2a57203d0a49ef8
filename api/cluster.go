package api

import "net/netip"

// A Cluster is the state of a group of balancers that synchronize their connection tracking state.
type Cluster struct {
	// Members lists this balancer first, and then its peers.
	Members []Member `json:"members"`
	// Disagreements lists the services whose hash tables differ between members, or that some members do not have.
	Disagreements []string `json:"disagreements"`
}

// A Member is one balancer of a cluster.
type Member struct {
	Address netip.AddrPort `json:"address"`
	// Self is true for the balancer that sent the response.
	Self bool `json:"self,omitempty"`
	// Connected is true while this balancer receives the member's state.
	Connected bool   `json:"connected"`
	Version   string `json:"version,omitempty"`
	// Drained is true if an operator has taken the member out of service.
	Drained bool `json:"drained"`
	// Fingerprints maps the address of each of the member's services to a digest of that service's hash table.
	Fingerprints map[string]string `json:"fingerprints"`
	// These count the flow entries and the bytes that this balancer has sent to, and received from, the member.
	FlowsSent     uint64 `json:"flows_sent"`
	FlowsReceived uint64 `json:"flows_received"`
	BytesSent     uint64 `json:"bytes_sent"`
	BytesReceived uint64 `json:"bytes_received"`
}
