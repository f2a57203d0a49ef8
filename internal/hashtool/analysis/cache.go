package analysis

import (
	"container/list"
	"math"
	"math/rand/v2"
)

// The cache simulation computes a hit ratio for each window of requests. The warm-up windows are not reported.
const (
	warmUpWindows        = 24
	windowsBeforeFailure = 6
	windowsAfterFailure  = 18
	// recoveryWindows is the number of final windows that [Cache.Later] averages.
	recoveryWindows = 6
)

const (
	// keysPerCacheEntry is the ratio of distinct keys to the total capacity of all caches.
	keysPerCacheEntry = 10
	// keysPerWindowRequest is the ratio of distinct keys to the requests in one window.
	keysPerWindowRequest = 40
	minWindowRequests    = 100
)

// Cache holds the overall hit ratios of a simulation in which each node is an LRU cache, and one node fails.
type Cache struct {
	// Before is the mean hit ratio before the failure.
	Before float64 `json:"before"`
	// JustAfter is the hit ratio in the first window of requests after the failure.
	JustAfter float64 `json:"just_after"`
	// Later is the mean hit ratio at the end of the simulation.
	Later float64 `json:"later"`
	// Windows holds the hit ratio of each window after the warm-up.
	Windows []float64 `json:"windows"`
}

// A cacheWorkload is a sequence of requests in which key popularity follows Zipf's law.
type cacheWorkload struct {
	// windows holds the requests of each window, as indexes of sample keys.
	windows [][]int32
	// totalCapacity is the number of entries in all caches together.
	totalCapacity float64
}

func newCacheWorkload(keyCount int) cacheWorkload {
	windows := make([][]int32, warmUpWindows+windowsBeforeFailure+windowsAfterFailure)
	requestCount := max(keyCount/keysPerWindowRequest, minWindowRequests)
	rng := rand.New(rand.NewPCG(0, 0))
	for i := range windows {
		// Each window has one request from each quantile of popularity (stratified sampling). Otherwise the variance
		// between windows would hide the effect of one failure.
		requests := make([]int32, requestCount)
		for j, quantile := range rng.Perm(requestCount) {
			rank := math.Pow(float64(keyCount+1), (float64(quantile)+rng.Float64())/float64(requestCount))
			requests[j] = min(int32(rank), int32(keyCount)) - 1
		}
		windows[i] = requests
	}
	return cacheWorkload{windows: windows, totalCapacity: float64(keyCount) / keysPerCacheEntry}
}

// simulateFailure sends each request to the key's owner in before until the failure, and then to its owner in after.
func (w cacheWorkload) simulateFailure(before, after assignment) Cache {
	caches := make([]*lruCache, len(before.nodes))
	for i, share := range computeFairShares(before.nodes) {
		caches[i] = newLRUCache(int(math.Ceil(share * w.totalCapacity)))
	}
	var hitRatios []float64
	serveWindows := func(windows [][]int32, current assignment) {
		cacheIndexes := mapNodeIndexes(current.nodes, before.nodes)
		for _, requests := range windows {
			hitCount := 0
			for _, key := range requests {
				if caches[cacheIndexes[current.owners[key]]].accessKey(key) {
					hitCount++
				}
			}
			hitRatios = append(hitRatios, float64(hitCount)/float64(len(requests)))
		}
	}
	const failureWindow = warmUpWindows + windowsBeforeFailure
	serveWindows(w.windows[:failureWindow], before)
	serveWindows(w.windows[failureWindow:], after)
	return Cache{
		Before:    computeMean(hitRatios[warmUpWindows:failureWindow]),
		JustAfter: hitRatios[failureWindow],
		Later:     computeMean(hitRatios[len(hitRatios)-recoveryWindows:]),
		Windows:   hitRatios[warmUpWindows:],
	}
}

func computeMean(values []float64) float64 { return sumValues(values) / float64(len(values)) }

// An lruCache is a set of keys that evicts the least recently used key when it is full.
type lruCache struct {
	capacity int
	entries  map[int32]*list.Element
	// usageOrder holds the keys, the most recently used first.
	usageOrder list.List
}

func newLRUCache(capacity int) *lruCache {
	return &lruCache{capacity: capacity, entries: map[int32]*list.Element{}}
}

// accessKey makes key the most recently used entry, and reports whether key was already cached.
func (c *lruCache) accessKey(key int32) (isHit bool) {
	if entry, isCached := c.entries[key]; isCached {
		c.usageOrder.MoveToFront(entry)
		return true
	}
	if len(c.entries) == c.capacity {
		evictedKey := c.usageOrder.Remove(c.usageOrder.Back()).(int32)
		delete(c.entries, evictedKey)
	}
	c.entries[key] = c.usageOrder.PushFront(key)
	return false
}
