package bpf_test

import (
	"slices"
	"testing"

	"github.com/lbctl/lbctl/bpf"
)

func TestEveryCounterHasALabel(t *testing.T) {
	for name, test := range map[string]struct {
		labels       []string
		counterCount int
	}{
		"drops":    {bpf.DropReasonLabels(), int(bpf.BalancerDropReasonDROP_REASON_COUNT)},
		"handled":  {bpf.HandledLabels(), int(bpf.BalancerHandledReasonHANDLED_REASON_COUNT)},
		"outcomes": {bpf.DecapLabels(), int(bpf.DecapOutcomeOUTCOME_COUNT)},
	} {
		if len(test.labels) != test.counterCount || slices.Contains(test.labels, "") {
			t.Errorf("labels of map %s = %q, expected %d nonempty labels", name, test.labels, test.counterCount)
		}
	}
}
