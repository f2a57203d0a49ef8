package bpf

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
)

// These tables give the label of each counter. Users see the labels in metrics and JSON, so they must not change.
var (
	dropLabels = []string{
		BalancerDropReasonDROP_MALFORMED:         "malformed",
		BalancerDropReasonDROP_TOO_MANY_HEADERS:  "too_many_headers",
		BalancerDropReasonDROP_NO_SERVICE:        "no_service",
		BalancerDropReasonDROP_SHORT_QUOTE:       "short_quote",
		BalancerDropReasonDROP_ORPHAN_FRAGMENT:   "orphan_fragment",
		BalancerDropReasonDROP_TTL_EXPIRED:       "ttl_expired",
		BalancerDropReasonDROP_NO_BACKEND:        "no_backend",
		BalancerDropReasonDROP_NO_NEXT_HOP:       "no_next_hop",
		BalancerDropReasonDROP_TOO_BIG:           "too_big",
		BalancerDropReasonDROP_SLOW_PATH_BUSY:    "slow_path_busy",
		BalancerDropReasonDROP_NO_HEADROOM:       "no_headroom",
		BalancerDropReasonDROP_STRAY_CHECK:       "stray_check",
		BalancerDropReasonDROP_NAT_FULL:          "nat_full",
		BalancerDropReasonDROP_NO_CONNECTION:     "no_connection",
		BalancerDropReasonDROP_DENIED:            "denied",
		BalancerDropReasonDROP_NOT_ALLOWED:       "not_allowed",
		BalancerDropReasonDROP_OVER_CLIENT_RATE:  "over_client_rate",
		BalancerDropReasonDROP_OVER_SERVICE_RATE: "over_service_rate",
	}
	handledLabels = []string{
		BalancerHandledReasonHANDLED_PING_ANSWERED:    "ping_answered",
		BalancerHandledReasonHANDLED_FRAGMENT_HELD:    "fragment_held",
		BalancerHandledReasonHANDLED_OVERSIZE_SPLIT:   "oversize_split",
		BalancerHandledReasonHANDLED_REPLY_TRANSLATED: "reply_translated",
	}
	decapLabels = []string{
		DecapOutcomeOUTCOME_DECAPSULATED:     "unwrapped",
		DecapOutcomeOUTCOME_UNTRUSTED_SOURCE: "untrusted_source",
		DecapOutcomeOUTCOME_FOREIGN_ADDRESS:  "foreign_address",
		DecapOutcomeOUTCOME_MALFORMED:        "malformed",
		DecapOutcomeOUTCOME_CONGESTED:        "congested",
	}
)

// Label returns the name that users see for r, such as "no_backend". It returns "" for [DropNone].
func (r DropReason) Label() string {
	if int(r) >= len(dropLabels) {
		return ""
	}
	return dropLabels[r]
}

// DropReasonLabels returns the label of every drop reason, indexed by [DropReason].
func DropReasonLabels() []string { return slices.Clone(dropLabels) }

// HandledLabels returns the keys of [ReadHandledCounters].
func HandledLabels() []string { return slices.Clone(handledLabels) }

// DecapLabels returns the keys of [ReadDecapCounters].
func DecapLabels() []string { return slices.Clone(decapLabels) }

// ReadDropCounters returns the packet counts in drops, the balancer's BPF map of that name, keyed by label.
func ReadDropCounters(drops *ebpf.Map) (map[string]uint64, error) {
	return readCounters(drops, dropLabels)
}

// ReadHandledCounters returns the packet counts in handled, the balancer's BPF map of that name, keyed by label. That
// map counts the packets that are neither forwarded to a backend nor dropped.
func ReadHandledCounters(handled *ebpf.Map) (map[string]uint64, error) {
	return readCounters(handled, handledLabels)
}

// ReadDecapCounters returns the packet counts in outcomes, the decapsulator's BPF map of that name, keyed by label.
func ReadDecapCounters(outcomes *ebpf.Map) (map[string]uint64, error) {
	return readCounters(outcomes, decapLabels)
}

// readCounters sums each labelled element of a per-CPU array over all CPUs.
func readCounters(array *ebpf.Map, labels []string) (map[string]uint64, error) {
	totals := map[string]uint64{}
	for index, label := range labels {
		if label == "" {
			continue
		}
		var perCPU []uint64
		if err := array.Lookup(uint32(index), &perCPU); err != nil {
			return nil, fmt.Errorf("read counter %s: %w", label, err)
		}
		for _, count := range perCPU {
			totals[label] += count
		}
	}
	return totals, nil
}
