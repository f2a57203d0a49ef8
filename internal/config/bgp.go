package config

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
)

const (
	defaultBGPPort = 179
	// minHoldSeconds is the lowest nonzero hold time in RFC 4271.
	minHoldSeconds = 3
	// maxRestartSeconds is the highest value of the 12-bit Restart Time field of RFC 4724.
	maxRestartSeconds = 1<<12 - 1
)

// MaxPasswordLength is Linux's limit for a TCP MD5 key, TCP_MD5SIG_MAXKEYLEN, in bytes.
const MaxPasswordLength = 80

// BGP configures the announcement of this host's VIPs to routers.
type BGP struct {
	ASN uint32 `json:"asn" config:"required"`
	// RouterID, Listen and the next hops are zero if the file omits them.
	RouterID    netip.Addr     `json:"router_id"`
	Listen      netip.AddrPort `json:"listen"`
	NextHopIPv4 netip.Addr     `json:"next_hop_ipv4"`
	NextHopIPv6 netip.Addr     `json:"next_hop_ipv6"`

	Communities []Community `json:"communities"`
	MED         *uint32     `json:"med"`
	LocalPref   *uint32     `json:"local_pref"`

	HoldTime        spec.Duration   `json:"hold_time"`
	GracefulRestart bool            `json:"graceful_restart"`
	RestartTime     spec.Duration   `json:"restart_time"`
	Unhealthy       UnhealthyAction `json:"unhealthy"`
	Peers           []BGPPeer       `json:"peers" config:"required"`
}

// A BGPPeer configures the session with one router.
type BGPPeer struct {
	Address netip.Addr `json:"address" config:"required"`
	ASN     uint32     `json:"asn" config:"required"`
	Port    uint16     `json:"port"`
	// Source is the local address of the session. If it is zero, the route to the peer determines it.
	Source netip.Addr `json:"source"`
	// Password is the TCP MD5 key. It is mutually exclusive with PasswordFile.
	Password     string `json:"password" config:"verbatim"`
	PasswordFile string `json:"password_file"`
	// Multihop is the IP TTL of the session's packets, or 0 for a directly connected peer.
	Multihop uint8 `json:"multihop"`
	BFD      bool  `json:"bfd"`
}

// An UnhealthyAction is the policy for the route of a VIP whose backends are all down.
type UnhealthyAction string

// The values of [UnhealthyAction].
const (
	Demote   UnhealthyAction = "demote" // keeps the route, with a lower preference
	Withdraw UnhealthyAction = "withdraw"
)

// SetDefaults sets the values that apply if the file omits them.
func (b *BGP) SetDefaults() {
	b.HoldTime = spec.Duration(9 * time.Second)
	b.GracefulRestart = true
	b.RestartTime = spec.Duration(15 * time.Second)
	b.Unhealthy = Demote
}

// SetDefaults sets the values that apply if the file omits them.
func (p *BGPPeer) SetDefaults() { p.Port = defaultBGPPort }

// Validate returns the first error in b. The decoder validates each peer separately.
func (b *BGP) Validate() error {
	switch {
	case b.ASN == 0:
		return spec.FieldErrorf("asn", "0 is reserved; specify this host's AS number, such as 65001")
	case b.RouterID.IsValid() && (!b.RouterID.Is4() || b.RouterID.IsUnspecified()):
		return spec.FieldErrorf("router_id",
			"%s is not a valid router ID; use the form of an IPv4 address, also for IPv6 sessions", b.RouterID)
	case b.Listen.IsValid() && b.Listen.Port() == 0:
		return spec.FieldErrorf("listen", "%s has port 0; specify a port, such as %d", b.Listen, defaultBGPPort)
	case b.NextHopIPv4.IsValid() && (!b.NextHopIPv4.Is4() || b.NextHopIPv4.IsUnspecified()):
		return spec.FieldErrorf("next_hop_ipv4", "%s is not valid; specify an IPv4 address of this host", b.NextHopIPv4)
	case b.NextHopIPv6.IsValid() && (!b.NextHopIPv6.Is6() || b.NextHopIPv6.IsUnspecified()):
		return spec.FieldErrorf("next_hop_ipv6", "%s is not valid; specify an IPv6 address of this host", b.NextHopIPv6)
	}
	if err := validateWholeSeconds("hold_time", b.HoldTime, minHoldSeconds, math.MaxUint16); err != nil {
		return err
	}
	if err := validateWholeSeconds("restart_time", b.RestartTime, 1, maxRestartSeconds); err != nil {
		return err
	}
	if len(b.Peers) == 0 {
		return spec.FieldErrorf("peers",
			"the list is empty; specify at least one peer, such as {address: 10.0.0.1, asn: 65000}")
	}
	peerAddrs := make([]netip.Addr, len(b.Peers))
	for i, peer := range b.Peers {
		peerAddrs[i] = peer.Address
	}
	return rejectDuplicates("peers", peerAddrs)
}

func validateWholeSeconds(key string, duration spec.Duration, minSeconds, maxSeconds int64) error {
	const second = spec.Duration(time.Second)
	seconds := int64(duration / second)
	if duration%second != 0 || seconds < minSeconds || seconds > maxSeconds {
		return spec.FieldErrorf(key, "%s is not valid; specify whole seconds from %ds to %ds",
			duration, minSeconds, maxSeconds)
	}
	return nil
}

// Validate returns the first error in p.
func (p *BGPPeer) Validate() error {
	switch {
	case p.Address.IsUnspecified() || p.Address.IsMulticast():
		return spec.FieldErrorf("address", "%s is not a unicast address; specify the router's own address", p.Address)
	case p.ASN == 0:
		return spec.FieldErrorf("asn", "0 is reserved; specify the router's AS number, such as 65000")
	case p.Port == 0:
		return spec.FieldErrorf("port", "0 is not a valid port; omit the key for port %d", defaultBGPPort)
	case p.Source.IsValid() && p.Source.Is4() != p.Address.Is4():
		return spec.FieldErrorf("source", "%s cannot reach %s; specify an address of the same family",
			p.Source, p.Address)
	case p.Password != "" && p.PasswordFile != "":
		return spec.FieldErrorf("password_file", "password is set too; specify only one of the two keys")
	case len(p.Password) > MaxPasswordLength:
		return spec.FieldErrorf("password", "%d bytes: the limit is %d", len(p.Password), MaxPasswordLength)
	}
	return nil
}

// A Community is a standard BGP community (RFC 1997), which uses two Parts of 16 bits each,
// or a large community (RFC 8092), which uses three Parts of 32 bits each.
type Community struct {
	Large bool
	Parts [3]uint32
}

var wellKnownCommunities = map[string]string{
	"graceful-shutdown":   "65535:0",
	"blackhole":           "65535:666",
	"no-export":           "65535:65281",
	"no-advertise":        "65535:65282",
	"no-export-subconfed": "65535:65283",
	"no-peer":             "65535:65284",
}

// StandardValue returns the 32-bit encoding of a standard community.
func (c Community) StandardValue() uint32 { return c.Parts[0]<<16 | c.Parts[1] }

// UnmarshalText parses 65000:100, 4200000000:1:2, or a well-known name such as no-export.
func (c *Community) UnmarshalText(text []byte) error {
	numericText, isName := wellKnownCommunities[strings.ReplaceAll(strings.ToLower(string(text)), "_", "-")]
	if !isName {
		numericText = string(text)
	}
	community, valid := parseNumericCommunity(numericText)
	if !valid {
		return fmt.Errorf("%q is not a BGP community; use the form 65000:100, 4200000000:1:2 for a large community, "+
			"or one of %q", text, slices.Sorted(maps.Keys(wellKnownCommunities)))
	}
	*c = community
	return nil
}

func parseNumericCommunity(text string) (community Community, valid bool) {
	parts := strings.Split(text, ":")
	if len(parts) != 2 && len(parts) != 3 {
		return Community{}, false
	}
	community.Large = len(parts) == 3
	bitsPerPart := 16
	if community.Large {
		bitsPerPart = 32
	}
	for i, part := range parts {
		value, err := strconv.ParseUint(part, 10, bitsPerPart)
		if err != nil {
			return Community{}, false
		}
		community.Parts[i] = uint32(value)
	}
	return community, true
}
