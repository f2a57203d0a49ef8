// Package analysis measures consistent hashing algorithms on a user's nodes and keys. A list of nodes is called a
// pool, and the node to which a key maps is the key's owner. A node's fair share of the keys is its weight divided by
// the total weight. Apart from time and memory, the same input always produces the same results.
package analysis

import (
	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
)

// Config holds the inputs of an analysis.
type Config struct {
	Algorithms []algorithm.Algorithm
	Nodes      []consistent.Node
	Keys       KeySource
	// FailedNode names the node whose failure is simulated. If it is empty, the middle node of the list fails.
	FailedNode     string
	ReportProgress ProgressFunc
}

// A ProgressFunc is called periodically with a description of the current step.
type ProgressFunc func(step string)

// A Report holds the results of an analysis. Shares and ratios are fractions, not percentages.
type Report struct {
	// NodeNames lists the nodes whose weight is above 0.
	NodeNames []string `json:"nodes"`
	KeyCount  int      `json:"keys"`
	// SampleKeyCount is the number of distinct keys in the sample. Balance and Failure are measured on every key, and
	// the other criteria on the sample.
	SampleKeyCount int `json:"sample_keys"`
	// RandomDeviation is the expected [Balance.Deviation] of a random assignment of keys to nodes.
	RandomDeviation float64 `json:"chance_deviation"`
	FailedNode      string  `json:"failed_node"`
	// ViewCount is the number of simulated clients for Spread and Load. Each client has its own view of the pool, from
	// which up to MaxMissingNodes nodes are missing.
	ViewCount       int      `json:"views"`
	MaxMissingNodes int      `json:"missed_nodes"`
	Results         []Result `json:"algorithms"`
}

// A Result holds the measurements of one algorithm.
type Result struct {
	Algorithm    string       `json:"algorithm"`
	Balance      Balance      `json:"balance"`
	Monotonicity Monotonicity `json:"monotonicity"`
	Spread       Spread       `json:"spread"`
	Load         Load         `json:"load"`
	Smoothness   Smoothness   `json:"smoothness"`
	Failure      Failure      `json:"failure"`
	Cache        Cache        `json:"cache"`
	Cost         Cost         `json:"cost"`
}

// Run measures each of config.Algorithms. It reads config.Keys once, in constant memory.
func Run(config Config) (*Report, error) {
	pools, err := newScenario(config.Nodes, config.FailedNode)
	if err != nil {
		return nil, err
	}
	evaluators := make([]*evaluator, len(config.Algorithms))
	for i, selected := range config.Algorithms {
		evaluators[i], err = newEvaluator(selected, pools, config.ReportProgress)
		if err != nil {
			return nil, err
		}
	}
	sampler := newKeySampler()
	keyCount, err := config.Keys.visitAll(config.ReportProgress, func(key []byte) {
		isSampled := sampler.addKey(key)
		for _, evaluator := range evaluators {
			evaluator.recordKey(evaluator.algorithm.HashKey(key), isSampled)
		}
	})
	if err != nil {
		return nil, err
	}

	report := &Report{
		KeyCount:        keyCount,
		SampleKeyCount:  len(sampler.hashes),
		RandomDeviation: computeRandomDeviation(pools.nodes, keyCount),
		FailedNode:      pools.nodes[pools.failedIndex].Name,
		ViewCount:       len(pools.views),
		MaxMissingNodes: pools.maxMissingNodes,
	}
	for _, node := range pools.nodes {
		report.NodeNames = append(report.NodeNames, node.Name)
	}
	workload := newCacheWorkload(report.SampleKeyCount)
	for _, evaluator := range evaluators {
		result, err := evaluator.measureAll(workload, sampler.benchmarkKeys)
		if err != nil {
			return nil, err
		}
		report.Results = append(report.Results, result)
	}
	return report, nil
}
