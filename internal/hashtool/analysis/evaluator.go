package analysis

import (
	"fmt"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
)

// An evaluator measures one algorithm on the pools of a scenario.
type evaluator struct {
	*scenario
	algorithm      algorithm.Algorithm
	reportProgress ProgressFunc

	// initialPicker maps keys to scenario.nodes, and failoverPicker maps keys to scenario.survivors.
	initialPicker  consistent.Picker
	failoverPicker consistent.Picker
	// keyCounts holds the number of keys of each node in scenario.nodes.
	keyCounts []int
	// failoverCounts holds the number of the failed node's keys that each node in scenario.survivors receives.
	failoverCounts []int
	// sampleKeys holds the keys that are looked up again in each of the scenario's pools.
	sampleKeys []consistent.Key
}

func newEvaluator(selected algorithm.Algorithm, pools *scenario, reportProgress ProgressFunc) (*evaluator, error) {
	e := &evaluator{
		scenario:       pools,
		algorithm:      selected,
		reportProgress: reportProgress,
		keyCounts:      make([]int, len(pools.nodes)),
		failoverCounts: make([]int, len(pools.survivors)),
	}
	var err error
	e.initialPicker, err = e.buildPicker(pools.nodes)
	if err != nil {
		return nil, err
	}
	e.failoverPicker, err = e.buildPicker(pools.survivors)
	if err != nil {
		return nil, err
	}
	return e, nil
}

func (e *evaluator) buildPicker(nodes []consistent.Node) (consistent.Picker, error) {
	e.reportProgress(fmt.Sprintf("%s on %d nodes", e.algorithm.Name, len(nodes)))
	return e.algorithm.NewPicker(nodes)
}

// recordKey counts key toward its node in e.keyCounts and, if that is the failed node, toward its new node in
// e.failoverCounts, and stores key if isSampled is true.
func (e *evaluator) recordKey(key consistent.Key, isSampled bool) {
	owner := e.initialPicker.Lookup(key)
	e.keyCounts[owner]++
	if owner == e.failedIndex {
		e.failoverCounts[e.failoverPicker.Lookup(key)]++
	}
	if isSampled {
		e.sampleKeys = append(e.sampleKeys, key)
	}
}

// measureAll computes every criterion. All keys must have been passed to recordKey first.
func (e *evaluator) measureAll(workload cacheWorkload, benchmarkKeys [][]byte) (Result, error) {
	initial := e.assignSample(e.initialPicker, e.nodes)
	result := Result{
		Algorithm: e.algorithm.Name,
		Balance:   newBalance(e.nodes, e.keyCounts),
		Failure:   newFailure(e.survivors, e.failoverCounts),
		Cache:     workload.simulateFailure(initial, e.assignSample(e.failoverPicker, e.survivors)),
	}
	var err error
	result.Monotonicity, result.Smoothness, err = e.measureMovement(initial)
	if err != nil {
		return Result{}, err
	}
	result.Spread, result.Load, err = e.measureSpreadAndLoad()
	if err != nil {
		return Result{}, err
	}
	result.Cost, err = e.measureCost(benchmarkKeys)
	return result, err
}

// An assignment records the owner of each sample key in one pool.
type assignment struct {
	nodes []consistent.Node
	// owners holds an index into nodes for each sample key.
	owners []int32
}

// buildAssignment builds a picker for nodes, and looks up every sample key in it.
func (e *evaluator) buildAssignment(nodes []consistent.Node) (assignment, error) {
	picker, err := e.buildPicker(nodes)
	if err != nil {
		return assignment{}, err
	}
	return e.assignSample(picker, nodes), nil
}

// assignSample looks up every sample key in picker, which must have been built from nodes.
func (e *evaluator) assignSample(picker consistent.Picker, nodes []consistent.Node) assignment {
	owners := make([]int32, len(e.sampleKeys))
	for i, key := range e.sampleKeys {
		owners[i] = int32(picker.Lookup(key))
	}
	return assignment{nodes: nodes, owners: owners}
}
