package analysis

import (
	"cmp"
	"slices"

	"github.com/lbctl/lbctl/consistent"
)

// Failure describes how a failed node's keys are redistributed. A node that receives any of them is called an heir.
type Failure struct {
	// KeyCount is the number of keys that the failed node owned.
	KeyCount int `json:"keys"`
	// LargestShare is the largest fraction of those keys that one heir receives.
	LargestShare float64 `json:"largest_share"`
	// Heirs is sorted by descending key count.
	Heirs []Heir `json:"heirs"`
}

// An Heir is a surviving node that receives some of the failed node's keys.
type Heir struct {
	Node     string `json:"node"`
	KeyCount int    `json:"keys"`
	// Share is KeyCount as a fraction of the failed node's keys.
	Share float64 `json:"share"`
}

// newFailure summarizes failoverCounts, the number of the failed node's keys that each of survivors receives.
func newFailure(survivors []consistent.Node, failoverCounts []int) Failure {
	// Heirs is not nil, so that an empty list is encoded as [] in JSON.
	failure := Failure{KeyCount: sumValues(failoverCounts), Heirs: []Heir{}}
	for i, keyCount := range failoverCounts {
		if keyCount == 0 {
			continue
		}
		share := float64(keyCount) / float64(failure.KeyCount)
		failure.Heirs = append(failure.Heirs, Heir{Node: survivors[i].Name, KeyCount: keyCount, Share: share})
		failure.LargestShare = max(failure.LargestShare, share)
	}
	slices.SortStableFunc(failure.Heirs, func(a, b Heir) int { return cmp.Compare(b.KeyCount, a.KeyCount) })
	return failure
}
