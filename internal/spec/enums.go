package spec

import (
	"net/netip"
	"slices"
	"strings"
)

// A Mode is the method of forwarding packets to a backend.
type Mode string

// The forwarding modes. All except NAT use direct server return (DSR).
const (
	L2   Mode = "l2"   // rewrites the destination MAC address
	IPIP Mode = "ipip" // encapsulates in IP
	GUE  Mode = "gue"  // encapsulates in UDP, by Generic UDP Encapsulation
	NAT  Mode = "nat"  // translates addresses and ports in both directions
)

// Tunnels reports whether m encapsulates packets.
func (m Mode) Tunnels() bool { return m == IPIP || m == GUE }

// Reaches reports whether m can forward packets for vip to backend. Only NAT can change
// the port, and NAT cannot change the address family.
func (m Mode) Reaches(vip netip.Addr, backend Endpoint) bool {
	if m == NAT {
		return backend.Addr.Is4() == vip.Is4()
	}
	return backend.Port == 0
}

// An Affinity selects the packet fields that determine the backend.
type Affinity string

// The affinities.
const (
	// ByFlow hashes the addresses and the ports.
	ByFlow Affinity = "flow"
	// ByClient hashes the addresses without the ports.
	ByClient Affinity = "client"
	// ByQUIC uses the server ID in the QUIC connection ID, and falls back to ByFlow.
	ByQUIC Affinity = "quic"
)

// HashesPorts reports whether the flow hash includes the ports.
func (a Affinity) HashesPorts() bool { return a != ByClient }

// A Hash is the consistent hashing algorithm that assigns a service's slots to its backends. A slot
// is an entry of the service's hash table, to which flows hash.
type Hash string

// The consistent hashing algorithms.
const (
	Maglev     Hash = "maglev"
	Jump       Hash = "jump"
	Ring       Hash = "ring"
	Rendezvous Hash = "rendezvous"
)

// Tracking selects which flows of a service get an entry in the flow table.
type Tracking string

// The tracking policies.
const (
	OnDemand   Tracking = "on-demand" // flows in slots that recently moved to another backend
	Always     Tracking = "always"
	NoTracking Tracking = "none"
)

// OnDown is the policy for the existing connections of a backend that fails its health check.
type OnDown string

// The values of [OnDown].
const (
	// Keep leaves the connections on the backend until its host has sent no reply for 30 seconds.
	Keep OnDown = "keep"
	// Reset sends the connections' packets to other backends immediately, which answer with a TCP reset.
	Reset OnDown = "reset"
)

// The valid values of each enumerated setting.
var (
	Modes      = []Mode{L2, IPIP, GUE, NAT}
	Affinities = []Affinity{ByFlow, ByClient, ByQUIC}
	Hashes     = []Hash{Maglev, Jump, Ring, Rendezvous}
	Trackings  = []Tracking{OnDemand, Always, NoTracking}
	OnDowns    = []OnDown{Keep, Reset}
)

// ParseChoice returns the element of choices that equals text, ignoring case and surrounding spaces.
func ParseChoice[T ~string](text string, choices []T) (T, error) {
	choice := T(strings.ToLower(strings.TrimSpace(text)))
	return choice, validateChoice(choice, choices)
}

func validateChoice[T ~string](value T, choices []T) error {
	if slices.Contains(choices, value) {
		return nil
	}
	return invalidErrorf("%q is not one of %q", value, choices)
}
