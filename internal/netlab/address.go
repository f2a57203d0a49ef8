package netlab

import "net/netip"

// A Family is an IP version.
type Family int

// A Family is also an index into [Addrs] and [Prefixes].
const (
	IPv4 Family = iota
	IPv6
)

// Families lists both families.
var Families = [...]Family{IPv4, IPv6}

func (f Family) String() string { return [...]string{"IPv4", "IPv6"}[f] }

// Addrs holds one address for each [Family].
type Addrs [2]netip.Addr

// Prefixes holds one prefix for each [Family].
type Prefixes [2]netip.Prefix

// Port is the TCP and UDP port of every test server.
const Port = 80

// ServerAddr returns the address of the given family with [Port].
func (a Addrs) ServerAddr(family Family) netip.AddrPort {
	return netip.AddrPortFrom(a[family], Port)
}

// HostPrefix returns the address of the given family as a /32 or a /128.
func (a Addrs) HostPrefix(family Family) netip.Prefix {
	return netip.PrefixFrom(a[family], a[family].BitLen())
}

var (
	// VIPs are the prefixes that the router routes to the balancer.
	VIPs = mustParsePrefixes("203.0.113.0/24", "2001:db8:f::/64")
	// VIP is the address within VIPs that every backend serves.
	VIP = VIPs.getAddrsAt(1)

	defaultRoutes = mustParsePrefixes("0.0.0.0/0", "::/0")
)

func mustParsePrefixes(ipv4, ipv6 string) Prefixes {
	return Prefixes{netip.MustParsePrefix(ipv4), netip.MustParsePrefix(ipv6)}
}

// getAddrsAt returns the address at offset from the start of each prefix.
func (p Prefixes) getAddrsAt(offset int) Addrs {
	addrs := Addrs{p[IPv4].Addr(), p[IPv6].Addr()}
	for range offset {
		addrs = Addrs{addrs[IPv4].Next(), addrs[IPv6].Next()}
	}
	return addrs
}
