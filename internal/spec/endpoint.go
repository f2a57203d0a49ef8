package spec

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// An Endpoint is the address of a backend. It identifies the backend within its service.
type Endpoint struct {
	Addr netip.Addr
	// Port is 0 if packets keep their destination port. Only mode nat allows another value.
	Port uint16
}

// A BackendKey identifies one backend of one service.
type BackendKey struct {
	Service Address
	Backend Endpoint
}

// ListUniqueAddrs returns the IP addresses of endpoints without consecutive duplicates.
// If endpoints is sorted, each address occurs once.
func ListUniqueAddrs(endpoints []Endpoint) []netip.Addr {
	addrs := make([]netip.Addr, len(endpoints))
	for i, endpoint := range endpoints {
		addrs[i] = endpoint.Addr
	}
	return slices.Compact(addrs)
}

// ParseEndpoint parses a backend address such as 192.0.2.1, 2001:db8::1, 192.0.2.1:8080 or
// [2001:db8::1]:8080.
func ParseEndpoint(text string) (Endpoint, error) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil {
		endpoint := Endpoint{Addr: addr.Unmap()}
		return endpoint, endpoint.validate()
	}
	addrPort, err := netip.ParseAddrPort(text)
	if err != nil || addrPort.Port() == 0 {
		return Endpoint{}, invalidErrorf(
			"backend %q: not an IP address; use the form 192.0.2.1 or 2001:db8::1, or 192.0.2.1:8080 in mode nat", text)
	}
	endpoint := Endpoint{Addr: addrPort.Addr().Unmap(), Port: addrPort.Port()}
	return endpoint, endpoint.validate()
}

func (e Endpoint) validate() error {
	if err := validateUnicast(e.Addr); err != nil {
		return backendErrorf(e, "%w; specify the server's own unicast address", err)
	}
	return nil
}

// IsValid reports whether e has an address.
func (e Endpoint) IsValid() bool { return e.Addr.IsValid() }

// Compare orders endpoints by address, then port.
func (e Endpoint) Compare(other Endpoint) int {
	if order := e.Addr.Compare(other.Addr); order != 0 {
		return order
	}
	return cmp.Compare(e.Port, other.Port)
}

// Covers reports whether e equals other, or has the same IP address and no port.
func (e Endpoint) Covers(other Endpoint) bool { return e == other || e == Endpoint{Addr: other.Addr} }

func (e Endpoint) String() string {
	if e.Port == 0 {
		return e.Addr.String()
	}
	return netip.AddrPortFrom(e.Addr, e.Port).String()
}

// MarshalText implements [encoding.TextMarshaler]. The zero Endpoint is the empty string.
func (e Endpoint) MarshalText() ([]byte, error) {
	if e.Port == 0 {
		return e.Addr.MarshalText()
	}
	return netip.AddrPortFrom(e.Addr, e.Port).MarshalText()
}

// UnmarshalText implements [encoding.TextUnmarshaler]. The empty string is the zero Endpoint.
func (e *Endpoint) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*e = Endpoint{}
		return nil
	}
	*e, err = ParseEndpoint(string(text))
	return err
}
