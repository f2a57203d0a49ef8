package api

import "github.com/lbctl/lbctl/internal/spec"

// These types describe the desired state of a balancer. Their fields correspond to the keys of a services file,
// which docs/config.md documents.
type (
	// An Address identifies a service by its VIP, Ports and Protocol. [ParseAddress] creates one.
	Address = spec.Address
	// An Endpoint identifies a backend by its Addr and, in mode nat, an optional Port. [ParseEndpoint] creates one.
	Endpoint = spec.Endpoint
	// Ports is the inclusive port range from First to Last.
	Ports = spec.Ports
	// A Protocol is [TCP] or [UDP].
	Protocol = spec.Protocol

	// A ServiceSpec is the stored configuration of a service: its Address, Settings and Backends.
	ServiceSpec = spec.Service
	// A BackendSpec is the stored configuration of a backend, such as its Address, Weight and Drain.
	BackendSpec = spec.Backend
	// Settings is a service's configuration without its address and backends, such as its Name, Mode and Health.
	Settings = spec.Settings
	// A Patch has a pointer for each field of [Settings]. A nil pointer leaves that setting unchanged.
	Patch = spec.Patch
	// A Declared is a service in an [Apply] request: an Address, a Patch that overrides the default settings, and
	// Backends.
	Declared = spec.Declared
	// A DeclaredBackend is a backend of a [Declared] service. Only its Address is required.
	DeclaredBackend = spec.DeclaredBackend
	// A Difference describes one changed setting or backend by its Key, its old value From and its new value To.
	Difference = spec.Difference

	// A Mode is a forwarding method: direct server return ([L2], [IPIP] or [GUE]), or [NAT].
	Mode = spec.Mode
	// A Hash is the consistent hashing algorithm that distributes a service's flows among its backends.
	Hash = spec.Hash
	// An Affinity selects the packet fields that determine a packet's backend.
	Affinity = spec.Affinity
	// Tracking selects which of a service's flows get an entry in the flow table.
	Tracking = spec.Tracking
	// OnDown is the action on the established connections of a backend that is down.
	OnDown = spec.OnDown
	// A Duration is a [time.Duration] whose JSON encoding is a string like "15m0s".
	Duration = spec.Duration

	// A ServerID identifies a backend in QUIC connection IDs. It is written in lower-case hexadecimal.
	ServerID = spec.ServerID
	// A ClientFilter admits clients by source address, according to its Allow and Deny lists.
	ClientFilter = spec.Filter
	// Prefixes is a set of IP prefixes. [ParsePrefixes] creates one.
	Prefixes = spec.Prefixes

	// Health is the configuration of a health check. [NewHealth] returns the defaults.
	Health = spec.Health
	// A CheckType is the protocol of a health check.
	CheckType = spec.CheckType
	// Statuses lists HTTP status codes and ranges of them, such as 200-299,401.
	Statuses = spec.Statuses
)

// The values of [Protocol], [Mode], [Hash], [Affinity], [Tracking], [OnDown] and [CheckType].
const (
	TCP = spec.TCP
	UDP = spec.UDP

	L2   = spec.L2
	IPIP = spec.IPIP
	GUE  = spec.GUE
	NAT  = spec.NAT

	Maglev     = spec.Maglev
	Jump       = spec.Jump
	Ring       = spec.Ring
	Rendezvous = spec.Rendezvous

	ByFlow   = spec.ByFlow
	ByClient = spec.ByClient
	ByQUIC   = spec.ByQUIC

	OnDemand   = spec.OnDemand
	Always     = spec.Always
	NoTracking = spec.NoTracking

	Keep  = spec.Keep
	Reset = spec.Reset

	NoCheck    = spec.NoCheck
	TCPCheck   = spec.TCPCheck
	PingCheck  = spec.PingCheck
	UDPCheck   = spec.UDPCheck
	HTTPCheck  = spec.HTTPCheck
	HTTPSCheck = spec.HTTPSCheck
	GRPCCheck  = spec.GRPCCheck
	DNSCheck   = spec.DNSCheck
)

// ParseAddress parses a service address like 203.0.113.1:80/tcp or [2001:db8::1]:53/udp.
func ParseAddress(text string) (Address, error) { return spec.ParseAddress(text) }

// ParseEndpoint parses a backend address like 192.0.2.1 or, for mode nat, 192.0.2.1:8080.
func ParseEndpoint(text string) (Endpoint, error) { return spec.ParseEndpoint(text) }

// ParsePrefixes parses IP prefixes like 192.0.2.0/24.
func ParsePrefixes(texts ...string) (Prefixes, error) { return spec.ParsePrefixes(texts...) }

// NewHealth returns the default configuration of a health check of checkType that probes once per interval.
func NewHealth(checkType CheckType, interval Duration) Health {
	return spec.NewHealth(checkType, interval)
}
