package spec

import "net/netip"

// The highest rate limits, in new connections per second.
const (
	MaxClientRate  = 1_000_000
	MaxServiceRate = 10_000_000
)

// A Filter restricts the source addresses that a service accepts. The longest matching prefix applies, and Deny
// takes precedence if both lists contain that prefix. A client that matches no prefix is accepted only if Allow is
// empty.
type Filter struct {
	Allow Prefixes `json:"allow,omitzero"`
	Deny  Prefixes `json:"deny,omitzero"`
}

// An Admission is the decision of a [Filter] about one client.
type Admission string

// The decisions. The values of Denied and NotAllowed are also the names of drop reasons.
const (
	Admitted   Admission = "admitted"
	Denied     Admission = "denied"      // the longest match is in Deny
	NotAllowed Admission = "not_allowed" // no prefix matches, and Allow is not empty
)

// Unlisted returns the default decision, which applies to a client that matches no prefix of either list.
func (f Filter) Unlisted() Admission {
	if f.Allow.Len() > 0 {
		return NotAllowed
	}
	return Admitted
}

// Judge evaluates f for the source address client. It returns the decision and the prefix that
// determines it, which is invalid if no prefix matches. It scans both lists in full.
func (f Filter) Judge(client netip.Addr) (Admission, netip.Prefix) {
	allowMatch := f.Allow.Longest(client)
	denyMatch := f.Deny.Longest(client)
	switch {
	case allowMatch.Bits() > denyMatch.Bits():
		return Admitted, allowMatch
	case denyMatch.IsValid():
		return Denied, denyMatch
	}
	return f.Unlisted(), netip.Prefix{}
}

// LimitsRate reports whether s limits the rate of new connections.
func (s Settings) LimitsRate() bool { return s.ClientRate != 0 || s.ServiceRate != 0 }

func validateRateLimits(s Settings, protocol Protocol) error {
	const rangeFormat = "%d is out of range; specify up to %d new connections per second, or 0 for no limit"
	switch {
	case s.ClientRate < 0 || s.ClientRate > MaxClientRate:
		return FieldErrorf("client_rate", rangeFormat, s.ClientRate, MaxClientRate)
	case s.ServiceRate < 0 || s.ServiceRate > MaxServiceRate:
		return FieldErrorf("service_rate", rangeFormat, s.ServiceRate, MaxServiceRate)
	// A UDP flow has no SYN, so it is recognized as new only by having no entry in the flow table or the NAT table.
	case s.LimitsRate() && protocol == UDP && s.Tracking != Always && s.Mode != NAT:
		return FieldErrorf("tracking",
			"%s cannot detect which UDP flows are new; specify always, or remove client_rate and service_rate",
			s.Tracking)
	}
	return nil
}
