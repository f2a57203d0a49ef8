//go:build !amd64 || purego

package jump

const fastestKernel = portable

func (kernel) hashBlocks([]int32, []uint64, float64) int { return 0 }
