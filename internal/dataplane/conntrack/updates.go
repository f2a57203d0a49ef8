//go:build linux

package conntrack

import (
	"fmt"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
)

// maxUpdatesPerRead limits the number of entries that one Read returns.
const maxUpdatesPerRead = 8192

// An UpdateReader receives the flow entries that must be sent to cluster peers immediately: those that just opened,
// closed or resumed after an idle period. The program reports them only if it was loaded for a cluster.
type UpdateReader struct{ ring *ringbuf.Reader }

// OpenUpdateReader starts receiving flow updates from the program.
func (t *Tracker) OpenUpdateReader() (*UpdateReader, error) {
	ring, err := ringbuf.NewReader(t.loader.Map(bpf.BalancerMapFlowEvents))
	if err != nil {
		return nil, fmt.Errorf("open the XDP program's ring buffer of flow updates: %w", err)
	}
	return &UpdateReader{ring}, nil
}

// Close makes any current or future Read return an error.
func (r *UpdateReader) Close() { r.ring.Close() }

// Read blocks until there are updates, and returns them. It may run on any goroutine, but only on one at a time.
func (r *UpdateReader) Read() ([]flowtable.Entry, error) {
	var entries []flowtable.Entry
	var record ringbuf.Record
	for {
		if err := r.ring.ReadInto(&record); err != nil {
			return nil, err
		}
		entries = append(entries, flowtable.DecodeEntry(record.RawSample))
		if record.Remaining <= 0 || len(entries) == maxUpdatesPerRead {
			return entries, nil
		}
	}
}
