package layout

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lbctl/lbctl/bpf"
)

// A layout describes the format of the XDP program's pinned maps: their records, which are C types, and the C constants
// that give the stored values their meaning.

// Pinned records are assumed to depend on the value of every exported C constant, with these exceptions.
var (
	unpinnedEnums     = []string{"probe", "filter_layout", "punt_reason"}
	unpinnedConstants = []string{
		"LAYOUT_VERSION", "GUE_PORT", "FLOW_IMPORT_BATCH_SIZE",
		"FLOW_ONE_PACKET_TIMEOUT", "FLOW_HALF_OPEN_TIMEOUT", "FLOW_CLOSED_TIMEOUT",
	}
)

// growableLimits are the constants that a later layout may increase.
var growableLimits = []string{
	"MAX_SERVICES", "MAX_CHAIN_LENGTH", "MAX_PORT_RANGES", "MAX_LOCAL_MACS", "MAX_PAGES",
	"SLOTS_PER_PAGE", "GROUPS_PER_SERVICE",
}

// counterEnums maps the name of each array of counters to the enum that indexes it.
var counterEnums = map[string]string{
	bpf.BalancerMapDrops:   "drop_reason",
	bpf.BalancerMapHandled: "handled_reason",
}

// CounterEnum returns the key in [Layout.Enums] of the enum that indexes the counter array named mapName, or "" for
// any other map. An upgrade matches these counters by constant name, so their indexes may change.
func CounterEnum(mapName string) string { return counterEnums[mapName] }

// CheckConstants returns an error if a stored value would have a different meaning in the new layout (to) than in the
// old layout (from).
func CheckConstants(from, to Layout) error {
	indexEnums := slices.Collect(maps.Values(counterEnums))
	for enumName, enum := range from.Enums {
		if slices.Contains(indexEnums, enumName) {
			continue
		}
		for name, oldValue := range enum {
			newValue, ok := to.Enums[enumName][name]
			if !ok {
				return fmt.Errorf("constant %s was removed", name)
			}
			isAllowedIncrease := newValue > oldValue && slices.Contains(growableLimits, name)
			if newValue != oldValue && !isAllowedIncrease {
				return fmt.Errorf("constant %s changed from %d to %d", name, oldValue, newValue)
			}
		}
	}
	return nil
}
