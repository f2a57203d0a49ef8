//go:build !amd64 || purego

package rendezvous

import "github.com/lbctl/lbctl/consistent"

type vectorColumns struct{}

func newVectorColumns([]consistent.Key, consistent.Weights) vectorColumns { return vectorColumns{} }

func (c *candidateSet) findBest(key consistent.Key, from, to int) int {
	return c.findBestPortably(key, from, to)
}

func (c *candidateSet) selectTopK(top topK, key consistent.Key, from, to int) topK {
	return c.selectTopKPortably(top, key, from, to)
}
