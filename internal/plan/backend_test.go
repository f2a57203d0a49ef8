package plan_test

import (
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// formatBackendStates lists the planned state of each backend:
//   - "serving": it receives new connections, and so owns slots of the hash table.
//   - "down": it is unhealthy, but keeps its existing connections.
//   - "cut": it is unhealthy, and its existing connections end.
//   - "moving": its active UDP flows must move to other backends.
func formatBackendStates(service plan.Service) string {
	var items []string
	for _, backend := range service.Backends {
		var words []string
		if backend.Serving {
			words = append(words, "serving")
		}
		if backend.Cut {
			words = append(words, "cut")
		} else if backend.Down {
			words = append(words, "down")
		}
		if backend.ShouldMoveUDPFlows() {
			words = append(words, "moving")
		}
		items = append(items, strings.Join(words, " "))
	}
	return strings.Join(items, ", ")
}

func TestServingBackendSelection(t *testing.T) {
	tests := []struct {
		backends, expected string
		onDown             spec.OnDown
		allDown            bool
	}{
		{backends: "up, up", expected: "serving, serving"},
		{backends: "up, failing, unreachable, cut", expected: "serving, down, down, cut"},
		{backends: "up, drain, weight0", expected: "serving, moving, moving"},
		{backends: "up, drain failing, drain cut", expected: "serving, down moving, cut moving"},
		{backends: "up, backup, backup failing", expected: "serving, moving, down"},
		{backends: "failing, backup, backup", expected: "down, serving, serving"},
		{backends: "drain, weight0, backup", expected: "moving, moving, serving"},
		{backends: "cut, backup failing, backup", expected: "cut, down, serving"},
		{backends: "drain, weight0", expected: "moving, moving"},

		{backends: "failing, failing", expected: "serving, serving", allDown: true},
		{backends: "failing, backup failing", expected: "serving, serving", allDown: true},
		{backends: "failing, drain", expected: "serving, moving", allDown: true},
		{backends: "failing, unreachable", expected: "serving, down", allDown: true},
		{backends: "failing, cut", expected: "serving, cut", allDown: true},
		{backends: "failing, cut", expected: "serving, serving", allDown: true, onDown: spec.Reset},
		{backends: "cut, cut, unreachable", expected: "serving, serving, down", allDown: true},
		{backends: "unreachable, unreachable cut", expected: "serving, serving", allDown: true},
	}
	forEachHash(t, func(t *testing.T, hash spec.Hash) {
		for _, test := range tests {
			service := newService(hash)
			service.Slots = 1021
			service.OnDown = test.onDown
			planned := mustBuildTable(t, buildPlan(service, test.backends))
			if actual := formatBackendStates(planned); actual != test.expected || planned.AllDown != test.allDown {
				t.Errorf("%s: got %q with AllDown %t, expected %q with AllDown %t",
					test.backends, actual, planned.AllDown, test.expected, test.allDown)
			}
			expectedHealthy := strings.Contains(test.expected, "serving") && !test.allDown
			if planned.IsHealthy() != expectedHealthy {
				t.Errorf("%s: IsHealthy is %t, expected %t", test.backends, planned.IsHealthy(), expectedHealthy)
			}
			for i, backend := range planned.Backends {
				if slotCount := countOwnedSlots(planned, i); (slotCount > 0) != backend.Serving {
					t.Errorf("%s: backend %d owns %d slots, but Serving is %t",
						test.backends, i, slotCount, backend.Serving)
				}
			}
		}
	})
}
