// Package spectest provides helpers for tests that build services. It is not linked into the binary.
package spectest

import (
	"net/netip"

	"github.com/lbctl/lbctl/internal/spec"
)

// EndpointsFromAddrs returns an endpoint without a port for each of addrs.
func EndpointsFromAddrs(addrs []netip.Addr) []spec.Endpoint {
	endpoints := make([]spec.Endpoint, len(addrs))
	for i, addr := range addrs {
		endpoints[i] = spec.Endpoint{Addr: addr}
	}
	return endpoints
}
