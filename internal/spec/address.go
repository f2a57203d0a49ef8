package spec

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// A Protocol is an IP protocol number.
type Protocol uint8

// The protocols that a service can use.
const (
	TCP Protocol = 6
	UDP Protocol = 17
)

func (p Protocol) String() string {
	if p == UDP {
		return "udp"
	}
	return "tcp"
}

// Ports is an inclusive range of ports. First equals Last for a single port.
type Ports struct{ First, Last uint16 }

// AllPorts is the range that is written as "*".
var AllPorts = Ports{First: 1, Last: math.MaxUint16}

// SinglePort returns the range that contains only port.
func SinglePort(port uint16) Ports { return Ports{First: port, Last: port} }

func parsePorts(text string) (ports Ports, valid bool) {
	if text == "*" {
		return AllPorts, true
	}
	firstText, lastText, isRange := strings.Cut(text, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return Ports{}, false
	}
	return Ports{First: uint16(first), Last: uint16(last)}, true
}

func (p Ports) String() string {
	switch {
	case p == AllPorts:
		return "*"
	case p.IsRange():
		return fmt.Sprintf("%d-%d", p.First, p.Last)
	}
	return strconv.Itoa(int(p.First))
}

// IsRange reports whether p has more than one port.
func (p Ports) IsRange() bool { return p.First != p.Last }

// Contains reports whether p includes every port of other.
func (p Ports) Contains(other Ports) bool { return p.First <= other.First && other.Last <= p.Last }

// overlapsPartially reports whether p and other overlap while neither contains the other.
func (p Ports) overlapsPartially(other Ports) bool {
	return p.First <= other.Last && other.First <= p.Last && !p.Contains(other) && !other.Contains(p)
}

// ComparePrecedence orders port ranges from narrowest to widest. Of the services that match
// a packet, the first in this order receives it.
func ComparePrecedence(a, b Ports) int { return cmp.Compare(a.Last-a.First, b.Last-b.First) }

// An Address is the destination of clients' packets: a virtual IP address, a port range and a protocol. It
// identifies a service.
type Address struct {
	VIP      netip.Addr
	Ports    Ports
	Protocol Protocol
}

// ParseAddress parses a service address such as 203.0.113.1:80/tcp, [2001:db8::1]:53/udp,
// 203.0.113.1:8000-8099 or 203.0.113.1:*. The protocol defaults to TCP.
func ParseAddress(text string) (Address, error) {
	address, err := parseAddressParts(strings.TrimSpace(text))
	if err != nil {
		return Address{}, invalidErrorf(
			"service address %q: %w; use the form 203.0.113.1:80/tcp or [2001:db8::1]:53/udp", text, err)
	}
	return address, nil
}

func parseAddressParts(text string) (Address, error) {
	hostAndPorts, protocolName, hasProtocol := strings.Cut(text, "/")
	protocol := TCP
	if strings.EqualFold(protocolName, "udp") {
		protocol = UDP
	} else if hasProtocol && !strings.EqualFold(protocolName, "tcp") {
		return Address{}, errors.New("the protocol is neither tcp nor udp")
	}
	// netip cannot parse a port range, so it parses the host with a placeholder port.
	portsStart := strings.LastIndex(hostAndPorts, ":") + 1
	host, err := netip.ParseAddrPort(hostAndPorts[:portsStart] + "0")
	if err != nil {
		return Address{}, errors.New("not an IP address and a port")
	}
	ports, valid := parsePorts(hostAndPorts[portsStart:])
	if !valid {
		return Address{}, errors.New("the port is not a number from 1 to 65535, an ascending range, or *")
	}
	vip := host.Addr().Unmap()
	return Address{VIP: vip, Ports: ports, Protocol: protocol}, validateUnicast(vip)
}

// validateUnicast returns an error if addr cannot be a VIP or the address of a backend.
func validateUnicast(addr netip.Addr) error {
	switch {
	case addr.Zone() != "":
		return errors.New("the address has a zone")
	case addr.Is4In6():
		return errors.New("the address is an IPv4-mapped IPv6 address")
	case !addr.IsGlobalUnicast():
		return errors.New("the address is unspecified, loopback, link-local, multicast or broadcast")
	}
	return nil
}

func (a Address) String() string {
	return net.JoinHostPort(a.VIP.String(), a.Ports.String()) + "/" + a.Protocol.String()
}

// Compare orders addresses by VIP, then protocol, then ports.
func (a Address) Compare(other Address) int {
	return cmp.Or(
		a.VIP.Compare(other.VIP),
		cmp.Compare(a.Protocol, other.Protocol),
		cmp.Compare(a.Ports.First, other.Ports.First),
		cmp.Compare(a.Ports.Last, other.Ports.Last),
	)
}

// MarshalText implements [encoding.TextMarshaler].
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (a *Address) UnmarshalText(text []byte) (err error) {
	*a, err = ParseAddress(string(text))
	return err
}
