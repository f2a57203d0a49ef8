package analysis

import (
	"math"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
)

const (
	// ownerSampleCount is the length of [FailureMap.Owners].
	ownerSampleCount = 480
	// failoverSampleCount is the number of evenly spaced keys that are searched for keys of the failed node.
	failoverSampleCount = 1 << 20
	// movedKeysPerKeySpace is the length that [FailureMap.MovedKeys] would have if the failed node owned every key.
	movedKeysPerKeySpace = 1440
	// minMovedKeys keeps the keys of a node with a small share visible in a chart.
	minMovedKeys = 40
)

// A FailureMap holds the data for a chart of the key space during a node's failure. Nodes are identified by their
// indexes in [Report.NodeNames].
type FailureMap struct {
	FailedIndex int
	// Owners holds the owners of evenly spaced keys before the failure, in ascending key order.
	Owners []int
	// MovedKeys holds a subset of the failed node's keys, in ascending key order.
	MovedKeys []MovedKey
	// Failure summarizes all sampled keys of the failed node, not only MovedKeys.
	Failure Failure
}

// A MovedKey is a key that moves from the failed node to NewOwner.
type MovedKey struct {
	// Position is the key's position in the key space, from 0 to 1.
	Position float64
	NewOwner int
}

// BuildFailureMap simulates the failure in config under the selected algorithm. It samples evenly spaced keys instead
// of config.Keys, so the result does not depend on how many keys the user supplied.
func BuildFailureMap(config Config, selected algorithm.Algorithm) (*FailureMap, error) {
	pools, err := newScenario(config.Nodes, config.FailedNode)
	if err != nil {
		return nil, err
	}
	evaluator, err := newEvaluator(selected, pools, config.ReportProgress)
	if err != nil {
		return nil, err
	}
	owners := make([]int, ownerSampleCount)
	for i := range consistent.Key(ownerSampleCount) {
		owners[i] = evaluator.initialPicker.Lookup(math.MaxUint64 / ownerSampleCount * i)
	}

	nodeIndexes := mapNodeIndexes(pools.survivors, pools.nodes)
	failoverCounts := make([]int, len(pools.survivors))
	var movedKeys []MovedKey
	for i := range consistent.Key(failoverSampleCount) {
		key := math.MaxUint64 / failoverSampleCount * i
		if evaluator.initialPicker.Lookup(key) != pools.failedIndex {
			continue
		}
		survivorIndex := evaluator.failoverPicker.Lookup(key)
		failoverCounts[survivorIndex]++
		position := float64(i) / failoverSampleCount
		movedKeys = append(movedKeys, MovedKey{Position: position, NewOwner: nodeIndexes[survivorIndex]})
	}
	return &FailureMap{
		FailedIndex: pools.failedIndex,
		Owners:      owners,
		MovedKeys:   downsampleKeys(movedKeys),
		Failure:     newFailure(pools.survivors, failoverCounts),
	}, nil
}

// downsampleKeys returns evenly spaced elements of keys, in a number proportional to their share of the key space.
func downsampleKeys(keys []MovedKey) []MovedKey {
	proportionalCount := len(keys) * movedKeysPerKeySpace / failoverSampleCount
	subset := make([]MovedKey, min(len(keys), max(proportionalCount, minMovedKeys)))
	for i := range subset {
		subset[i] = keys[i*len(keys)/len(subset)]
	}
	return subset
}
