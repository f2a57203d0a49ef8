package plan

import (
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/spec"
)

// A FilterRange is the decision of the allow and deny lists for the client addresses from First
// up to, but not including, the First of the next range.
type FilterRange struct {
	First     netip.Addr
	Admission spec.Admission
}

// A filterRule is one prefix of an allow or deny list.
type filterRule struct {
	prefix    netip.Prefix
	admission spec.Admission
}

// BuildFilterRanges flattens the allow and deny lists of s into sorted, disjoint ranges that cover
// the whole address family of the VIP. Adjacent ranges have different decisions.
func (s Service) BuildFilterRanges() []FilterRange {
	var builder rangeBuilder
	for _, rule := range s.listFilterRules() {
		builder.closeRulesBefore(rule.prefix.Addr())
		builder.openRules = append(builder.openRules, rule)
		builder.startRange(rule.prefix.Addr(), rule.admission)
	}
	// No prefix contains the zero Addr, so this closes all rules except the default.
	builder.closeRulesBefore(netip.Addr{})
	return builder.ranges
}

// listFilterRules returns the default rule and the rules of the VIP's address family, sorted so
// that each rule follows the rules that it overrides.
func (s Service) listFilterRules() []filterRule {
	wholeFamily := netip.PrefixFrom(s.Address.VIP, 0).Masked()
	defaultAdmission := s.Unlisted()
	rules := []filterRule{{wholeFamily, defaultAdmission}}
	addRules := func(list spec.Prefixes, admission spec.Admission) {
		for prefix := range list.All() {
			if wholeFamily.Overlaps(prefix) {
				rules = append(rules, filterRule{prefix, admission})
			}
		}
	}
	// The sort is stable, so deny overrides allow for equal prefixes.
	addRules(s.Allow, spec.Admitted)
	addRules(s.Deny, spec.Denied)
	slices.SortStableFunc(rules, func(a, b filterRule) int { return a.prefix.Compare(b.prefix) })
	return rules
}

// A rangeBuilder converts rules to ranges in one pass in address order.
type rangeBuilder struct {
	ranges []FilterRange
	// openRules is the stack of the nested rules that contain the current address, innermost last.
	openRules []filterRule
}

// startRange starts a range with the decision admission at the address first. first is the zero Addr if the
// preceding range ends at the family's highest address, in which case no range is added.
func (b *rangeBuilder) startRange(first netip.Addr, admission spec.Admission) {
	if last := len(b.ranges) - 1; last >= 0 && b.ranges[last].First == first {
		b.ranges = b.ranges[:last]
	}
	last := len(b.ranges) - 1
	if first.IsValid() && (last < 0 || b.ranges[last].Admission != admission) {
		b.ranges = append(b.ranges, FilterRange{First: first, Admission: admission})
	}
}

// closeRulesBefore pops each rule whose prefix does not contain the address next. After the end of each popped
// prefix, it starts a range with the decision of the enclosing rule.
func (b *rangeBuilder) closeRulesBefore(next netip.Addr) {
	for top := len(b.openRules) - 1; top > 0 && !b.openRules[top].prefix.Contains(next); top-- {
		b.startRange(getLastAddr(b.openRules[top].prefix).Next(), b.openRules[top-1].admission)
		b.openRules = b.openRules[:top]
	}
}

// getLastAddr returns the highest address in prefix.
func getLastAddr(prefix netip.Prefix) netip.Addr {
	addrBytes := prefix.Addr().As16()
	hostBits := prefix.Addr().BitLen() - prefix.Bits()
	for i := len(addrBytes) - 1; hostBits > 0; i-- {
		addrBytes[i] |= 1<<min(hostBits, 8) - 1
		hostBits -= 8
	}
	if prefix.Addr().Is4() {
		return netip.AddrFrom16(addrBytes).Unmap()
	}
	return netip.AddrFrom16(addrBytes)
}
