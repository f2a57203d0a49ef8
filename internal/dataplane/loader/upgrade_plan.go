//go:build linux

package loader

import (
	"errors"
	"maps"
	"slices"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/layout"
)

// A layout is the versioned format of the XDP program's pinned maps. It describes each record,
// which is a C type that a map stores.

// transientRecords hold state that expires within seconds. They start empty if their layout changes.
var transientRecords = []string{
	layout.FragmentRecord, bpf.BalancerMapFragments, bpf.BalancerMapClientBudgets, bpf.BalancerMapServiceBudgets,
}

// An upgradePlan describes how to convert the records of one layout to another.
type upgradePlan struct {
	from, to layout.Layout
	// converters holds a converter for each record name. For one of layout.FixedMaps it converts a single map value.
	converters map[string]layout.Converter
}

// planUpgrade returns an error unless every value stored in the old layout (from) can be represented in the new layout
// (to).
func planUpgrade(from, to layout.Layout) (upgradePlan, error) {
	if err := layout.CheckConstants(from, to); err != nil {
		return upgradePlan{}, err
	}
	plan := upgradePlan{from: from, to: to, converters: map[string]layout.Converter{}}
	// The old and the new program use the flow and NAT tables at the same time, so those tables must be shared and
	// their format must not change.
	if !plan.isUnchanged(layout.FlowBucketRecord) {
		return upgradePlan{}, errors.New("the flow table's entry format has changed")
	}
	if from.Records[layout.NATBucketRecord].Size != 0 && !plan.isUnchanged(layout.NATBucketRecord) {
		return upgradePlan{}, errors.New("the NAT table's entry format has changed")
	}
	for _, name := range slices.Sorted(maps.Keys(from.Records)) {
		isRemoved := to.Records[name].Size == 0
		if isRemoved || slices.Contains(transientRecords, name) {
			continue
		}
		converter, err := newRecordConverter(name, from.Records[name], to.Records[name])
		if err != nil {
			return upgradePlan{}, err
		}
		plan.converters[name] = converter
	}
	return plan, nil
}

func newRecordConverter(name string, from, to layout.Record) (layout.Converter, error) {
	if !slices.Contains(layout.FixedMaps, name) {
		return layout.NewConverter(name, from, to)
	}
	// A map that an enum indexes may shrink, because its counters are matched by name. No other map may.
	if layout.CounterEnum(name) == "" {
		if _, err := layout.NewConverter(name, from, to); err != nil {
			return nil, err
		}
	}
	return layout.NewConverter(name, *from.Element, *to.Element)
}

// isUnchanged reports whether the named record has the same format and meaning in both layouts.
func (p upgradePlan) isUnchanged(name string) bool {
	if name == bpf.BalancerMapFragments && !p.isUnchanged(layout.FragmentRecord) {
		return false
	}
	enumName := layout.CounterEnum(name)
	return p.from.Records[name].Equal(p.to.Records[name]) && maps.Equal(p.from.Enums[enumName], p.to.Enums[enumName])
}

// canSharePin reports whether the old and the new program can both use the map that is pinned as pinName.
func (p upgradePlan) canSharePin(pinName string) bool {
	_, isFlowTable := parsePinNumber(pinName, bpf.BalancerMapFlows)
	_, isNATTable := parsePinNumber(pinName, bpf.BalancerMapConnections)
	return isFlowTable || isNATTable || slices.Contains(layout.FixedMaps, pinName) && p.isUnchanged(pinName)
}
