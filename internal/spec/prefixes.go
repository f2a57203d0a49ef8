package spec

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"
	"unique"
)

// MaxPrefixes limits the size of one allow or deny list.
const MaxPrefixes = 100_000

// Prefixes is an immutable set of IP prefixes. Equal sets are interned, so copying a set or
// comparing two with == takes constant time. The zero value is the empty set.
type Prefixes struct{ handle unique.Handle[prefixSet] }

type prefixSet struct {
	// packed holds the prefixes in sorted order, each as a 16-byte address and a 1-byte length.
	// An IPv4 prefix is in its IPv4-mapped IPv6 form.
	packed string
	// digest is computed from packed. Stored files are named after it, so the formats of packed and digest must not
	// change.
	digest string
}

const (
	packedPrefixSize = 16 + 1
	// ipv4MappedBits is the number of bits that precede the IPv4 address in an IPv4-mapped address.
	ipv4MappedBits = 96
	// maxPrintedPrefixes limits how many prefixes a message lists.
	maxPrintedPrefixes = 4
)

// ParsePrefix parses a prefix in CIDR notation, or an IP address as a host prefix. It clears
// the host bits.
func ParsePrefix(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return unmapPrefix(netip.PrefixFrom(addr, addr.BitLen())), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return netip.Prefix{}, invalidErrorf(
			"%.60q is not an IP address or a prefix; use the form 192.0.2.0/24 or 2001:db8::/32", text)
	}
	return unmapPrefix(prefix.Masked()), nil
}

// unmapPrefix converts an IPv4-mapped IPv6 prefix to IPv4, and returns any other prefix unchanged.
func unmapPrefix(prefix netip.Prefix) netip.Prefix {
	if prefix.Addr().Is4In6() {
		return netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-ipv4MappedBits)
	}
	return prefix
}

// NewPrefixes returns the set of the prefixes in list, which must come from [ParsePrefix].
// It sorts and deduplicates list in place.
func NewPrefixes(list []netip.Prefix) (Prefixes, error) {
	slices.SortFunc(list, netip.Prefix.Compare)
	list = slices.Compact(list)
	if len(list) > MaxPrefixes {
		return Prefixes{}, Errorf(ErrLimitExceeded,
			"%d prefixes: the limit is %d in a list; aggregate some into shorter prefixes", len(list), MaxPrefixes)
	}
	if len(list) == 0 {
		return Prefixes{}, nil
	}
	packed := make([]byte, 0, packedPrefixSize*len(list))
	for _, prefix := range list {
		addrBytes := prefix.Addr().As16()
		ipv6Length := 128 - prefix.Addr().BitLen() + prefix.Bits()
		packed = append(packed, addrBytes[:]...)
		packed = append(packed, byte(ipv6Length))
	}
	sum := sha256.Sum256(packed)
	set := prefixSet{packed: string(packed), digest: hex.EncodeToString(sum[:8])}
	return Prefixes{handle: unique.Make(set)}, nil
}

// ParsePrefixes calls [ParsePrefix] on each of texts, and returns the set of the results.
func ParsePrefixes(texts ...string) (Prefixes, error) {
	list := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		prefix, err := ParsePrefix(text)
		if err != nil {
			return Prefixes{}, err
		}
		list[i] = prefix
	}
	return NewPrefixes(list)
}

func (p Prefixes) getSet() prefixSet {
	if p == (Prefixes{}) {
		return prefixSet{}
	}
	return p.handle.Value()
}

// Len returns the number of prefixes.
func (p Prefixes) Len() int { return len(p.getSet().packed) / packedPrefixSize }

// Digest returns a short hash that identifies the set, or "" for the empty set.
func (p Prefixes) Digest() string { return p.getSet().digest }

// All yields the prefixes sorted by family, then address. A prefix precedes those that it contains.
func (p Prefixes) All() iter.Seq[netip.Prefix] {
	return func(yield func(netip.Prefix) bool) {
		for packed := p.getSet().packed; packed != ""; packed = packed[packedPrefixSize:] {
			var addrBytes [16]byte
			copy(addrBytes[:], packed)
			length := int(packed[len(addrBytes)])
			if !yield(unmapPrefix(netip.PrefixFrom(netip.AddrFrom16(addrBytes), length))) {
				return
			}
		}
	}
}

// Longest returns the longest prefix that contains addr. If there is none, it returns
// the zero Prefix, whose Bits is -1.
func (p Prefixes) Longest(addr netip.Addr) netip.Prefix {
	var longest netip.Prefix
	for prefix := range p.All() {
		if prefix.Contains(addr) {
			longest = prefix
		}
	}
	return longest
}

// subtract returns the prefixes of p that are not in other, in sorted order.
func (p Prefixes) subtract(other Prefixes) []netip.Prefix {
	var difference []netip.Prefix
	excluded := slices.Collect(other.All())
	for prefix := range p.All() {
		for len(excluded) > 0 && excluded[0].Compare(prefix) < 0 {
			excluded = excluded[1:]
		}
		if len(excluded) == 0 || excluded[0] != prefix {
			difference = append(difference, prefix)
		}
	}
	return difference
}

// String lists the prefixes, or returns only their count if there are more than maxPrintedPrefixes.
func (p Prefixes) String() string {
	if p.Len() > maxPrintedPrefixes {
		return fmt.Sprintf("%d prefixes", p.Len())
	}
	return formatPrefixes(slices.Collect(p.All()))
}

// formatPrefixes lists the first maxPrintedPrefixes elements of list, and counts the others.
func formatPrefixes(list []netip.Prefix) string {
	var parts []string
	for _, prefix := range list[:min(len(list), maxPrintedPrefixes)] {
		parts = append(parts, prefix.String())
	}
	if len(list) > maxPrintedPrefixes {
		parts = append(parts, fmt.Sprintf("and %d more", len(list)-maxPrintedPrefixes))
	}
	return strings.Join(parts, ", ")
}

// MarshalJSON implements [json.Marshaler]. The result is an array of strings.
func (p Prefixes) MarshalJSON() ([]byte, error) {
	return json.Marshal(slices.AppendSeq(make([]netip.Prefix, 0, p.Len()), p.All()))
}

// UnmarshalJSON implements [json.Unmarshaler].
func (p *Prefixes) UnmarshalJSON(data []byte) error {
	var texts []string
	if err := json.Unmarshal(data, &texts); err != nil {
		return err
	}
	parsed, err := ParsePrefixes(texts...)
	if err != nil {
		return err
	}
	*p = parsed
	return nil
}
