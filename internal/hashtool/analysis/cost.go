package analysis

import (
	"math"
	"runtime"
	"time"

	"github.com/lbctl/lbctl/consistent"
)

const (
	timingRuns = 3
	// minRunDuration keeps the clock's resolution from affecting a timing run.
	minRunDuration  = 2 * time.Millisecond
	maxPickerCopies = 1000
)

// Cost holds the time and memory that an algorithm uses on the local host. Each time is the lowest of several runs.
type Cost struct {
	// LookupNanoseconds includes hashing the key.
	LookupNanoseconds float64 `json:"lookup_ns"`
	BuildNanoseconds  float64 `json:"build_ns"`
	// MemoryBytes is the heap memory that one picker retains.
	MemoryBytes int64 `json:"memory_bytes"`
}

func (e *evaluator) measureCost(keys [][]byte) (Cost, error) {
	allLookupsNanoseconds, _ := measureDuration(func() {
		for _, key := range keys {
			e.initialPicker.Lookup(e.algorithm.HashKey(key))
		}
	})
	var buildErr error
	buildNanoseconds, buildsPerRun := measureDuration(func() { _, buildErr = e.algorithm.NewPicker(e.nodes) })
	if buildErr != nil {
		return Cost{}, buildErr
	}
	// A picker that builds quickly is small, and needs many copies to make the runtime's own allocations
	// negligible.
	memoryBytes, err := e.measurePickerMemory(min(buildsPerRun, maxPickerCopies))
	if err != nil {
		return Cost{}, err
	}
	return Cost{
		LookupNanoseconds: allLookupsNanoseconds / float64(len(keys)),
		BuildNanoseconds:  buildNanoseconds,
		MemoryBytes:       memoryBytes,
	}, nil
}

// measureDuration returns the duration of one call of operation, and the number of calls in one timing run.
func measureDuration(operation func()) (nanoseconds float64, callsPerRun int) {
	nanoseconds = math.Inf(1)
	callsPerRun = 1
	for completedRuns := 0; completedRuns < timingRuns; {
		startTime := time.Now()
		for range callsPerRun {
			operation()
		}
		elapsed := time.Since(startTime)
		if elapsed < minRunDuration {
			callsPerRun *= 2
			continue
		}
		nanoseconds = min(nanoseconds, float64(elapsed)/float64(callsPerRun))
		completedRuns++
	}
	return nanoseconds, callsPerRun
}

// measurePickerMemory builds copyCount pickers, and returns the mean number of heap bytes that each retains.
func (e *evaluator) measurePickerMemory(copyCount int) (int64, error) {
	pickers := make([]consistent.Picker, copyCount)
	initialBytes := measureLiveHeap()
	for i := range pickers {
		picker, err := e.algorithm.NewPicker(e.nodes)
		if err != nil {
			return 0, err
		}
		pickers[i] = picker
	}
	retainedBytes := measureLiveHeap() - initialBytes
	runtime.KeepAlive(pickers)
	return max(retainedBytes/int64(copyCount), 0), nil
}

// measureLiveHeap returns the size of all reachable heap objects in bytes.
func measureLiveHeap() int64 {
	// The contents of a sync.Pool survive one garbage collection.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
