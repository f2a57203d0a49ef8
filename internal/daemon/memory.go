//go:build linux

package daemon

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	memorySampleInterval = time.Second
	// burstThresholdBytes is how much the process must allocate before it forces another garbage collection to release
	// memory.
	burstThresholdBytes = 64 << 20
	// idleThresholdBytes is the amount of allocation per memorySampleInterval below which the process counts as idle.
	idleThresholdBytes = 2 << 20
)

// releaseMemoryAfterBursts returns free heap memory to the kernel after each burst of allocation, such as a change of
// thousands of services, until ctx is canceled. In an idle process, the Go runtime takes minutes to return the memory.
func releaseMemoryAfterBursts(ctx context.Context) {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	ticks := time.Tick(memorySampleInterval)
	var bytesAtLastSample, bytesAtLastRelease uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		metrics.Read(samples)
		allocatedBytes := samples[0].Value.Uint64()
		if allocatedBytes-bytesAtLastRelease > burstThresholdBytes &&
			allocatedBytes-bytesAtLastSample < idleThresholdBytes {
			debug.FreeOSMemory()
			bytesAtLastRelease = allocatedBytes
		}
		bytesAtLastSample = allocatedBytes
	}
}
