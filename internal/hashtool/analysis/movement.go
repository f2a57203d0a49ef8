package analysis

import (
	"slices"

	"github.com/lbctl/lbctl/consistent"
)

// Monotonicity holds the mean fraction of all keys that adding or removing one node moves between the other nodes.
// The ideal is 0.
type Monotonicity struct {
	AddNode        float64 `json:"join"`
	RemoveLastNode float64 `json:"last_leaves"`
	// RemoveOtherNode is for the removal of a node that is not last in the list.
	RemoveOtherNode float64 `json:"other_leaves"`
}

// Smoothness holds the ratio of the keys that move to the minimum that must move, as nodes are added or removed one
// at a time at the end of the list. The ideal is 1.
type Smoothness struct {
	Grow   float64 `json:"grow"`
	Shrink float64 `json:"shrink"`
	// WorstStep is the highest ratio of any one step.
	WorstStep float64 `json:"worst_step"`
	// Steps is ordered from the smallest pool to the largest.
	Steps []Step `json:"steps"`
}

// A Step is the addition or removal of one node. Its shares are fractions of all keys.
type Step struct {
	OldNodeCount int     `json:"from_nodes"`
	NewNodeCount int     `json:"to_nodes"`
	MovedShare   float64 `json:"moved_share"`
	// MinimumShare is the fraction that must move to keep key counts proportional to weights.
	MinimumShare float64 `json:"minimum_share"`
	// BetweenUnchangedShare is the fraction that moves between nodes that the step neither adds nor removes.
	BetweenUnchangedShare float64 `json:"between_unchanged_share"`
}

func newStep(before, after assignment) Step {
	change := newPoolChange(before.nodes, after.nodes)
	var movedCount, betweenUnchangedCount int
	for i := range before.owners {
		oldOwner := int(before.owners[i])
		newOwner := int(after.owners[i])
		if !change.hasKeyMoved(oldOwner, newOwner) {
			continue
		}
		movedCount++
		if change.areOwnersUnchanged(oldOwner, newOwner) {
			betweenUnchangedCount++
		}
	}
	keyCount := float64(len(before.owners))
	return Step{
		OldNodeCount:          len(before.nodes),
		NewNodeCount:          len(after.nodes),
		MovedShare:            float64(movedCount) / keyCount,
		MinimumShare:          change.minimumShare,
		BetweenUnchangedShare: float64(betweenUnchangedCount) / keyCount,
	}
}

// measureMovement adds and removes nodes, starting from initial, and measures how many sample keys move.
func (e *evaluator) measureMovement(initial assignment) (Monotonicity, Smoothness, error) {
	growSteps, err := e.measureSteps(initial, e.growingPools...)
	if err != nil {
		return Monotonicity{}, Smoothness{}, err
	}
	shrinkSteps, err := e.measureSteps(initial, e.shrinkingPools...)
	if err != nil {
		return Monotonicity{}, Smoothness{}, err
	}
	var otherRemovalSteps []Step
	for _, pool := range e.singleRemovalPools {
		steps, err := e.measureSteps(initial, pool)
		if err != nil {
			return Monotonicity{}, Smoothness{}, err
		}
		otherRemovalSteps = append(otherRemovalSteps, steps...)
	}

	monotonicity := Monotonicity{
		AddNode:         computeMonotonicity(growSteps),
		RemoveLastNode:  computeMonotonicity(shrinkSteps),
		RemoveOtherNode: computeMonotonicity(otherRemovalSteps),
	}
	smoothness := Smoothness{Grow: computeSmoothness(growSteps), Shrink: computeSmoothness(shrinkSteps)}
	slices.Reverse(shrinkSteps)
	smoothness.Steps = slices.Concat(shrinkSteps, growSteps)
	for _, step := range smoothness.Steps {
		smoothness.WorstStep = max(smoothness.WorstStep, step.MovedShare/step.MinimumShare)
	}
	return monotonicity, smoothness, nil
}

// measureSteps returns the step from initial to pools[0], the step from pools[0] to pools[1], and so on.
func (e *evaluator) measureSteps(initial assignment, pools ...[]consistent.Node) ([]Step, error) {
	var steps []Step
	previous := initial
	for _, pool := range pools {
		current, err := e.buildAssignment(pool)
		if err != nil {
			return nil, err
		}
		steps = append(steps, newStep(previous, current))
		previous = current
	}
	return steps, nil
}

// computeMonotonicity returns the mean BetweenUnchangedShare of steps.
func computeMonotonicity(steps []Step) float64 {
	total := 0.0
	for _, step := range steps {
		total += step.BetweenUnchangedShare
	}
	return total / float64(len(steps))
}

// computeSmoothness returns the total MovedShare of steps divided by their total MinimumShare.
func computeSmoothness(steps []Step) float64 {
	var totalMoved, totalMinimum float64
	for _, step := range steps {
		totalMoved += step.MovedShare
		totalMinimum += step.MinimumShare
	}
	return totalMoved / totalMinimum
}
