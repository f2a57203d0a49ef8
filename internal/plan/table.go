package plan

import (
	"iter"
	"runtime"
	"slices"
	"sync"
)

// A Table is the hash table of a service. Each flow hashes to one slot, and the slot's owner is the
// backend that receives it. Services may share a Table, so it is immutable.
type Table struct {
	// Owners holds for each slot 1 plus the index of its owner in [Service.Backends], or 0 for no owner.
	Owners []uint16
	// SlowStartOffset is added to the fingerprint (digest) of this table to obtain the fingerprint
	// that the table will have when every backend has finished slow start.
	SlowStartOffset uint64
}

// WithTable returns s with its hash table computed. Except during slow start, the table depends
// only on the configuration and on which backends receive new connections. Load balancers with
// equal inputs therefore agree on every slot.
func (s Service) WithTable() (Service, error) {
	owners, err := assignSlots(s.Settings, s.ConfiguredBackends(), isServing)
	if err != nil {
		return s, err
	}
	s.Table = Table{Owners: owners}
	if s.IsInSlowStart() {
		err = s.limitSlowStartShares()
	}
	return s, err
}

// BuildTables yields each of services in order, with its table unless skip returns true for it.
// It computes tables on all CPUs, but at most four per CPU ahead of the caller, to bound its memory use.
// Services whose inputs have the same digest, [Service.ConfigHash], share a table.
func BuildTables(services []Service, skip func(Service) bool) iter.Seq2[Service, error] {
	return func(yield func(Service, error) bool) {
		lookahead := 4 * runtime.GOMAXPROCS(0)
		cache := tableCache{}
		var queue []tableFuture
		for i, service := range services {
			for len(queue) < min(lookahead, len(services)-i) {
				future := tableFuture(getEmptyTable)
				if next := services[i+len(queue)]; !skip(next) {
					future = cache.startBuild(next)
				}
				queue = append(queue, future)
			}
			table, err := queue[0]()
			queue = slices.Delete(queue, 0, 1)
			service.Table = table
			if !yield(service, err) {
				return
			}
		}
	}
}

// A tableFuture waits until a table has been computed, and returns it.
type tableFuture func() (Table, error)

func getEmptyTable() (Table, error) { return Table{}, nil }

// A tableCache holds up to maxCachedTables tables, keyed by [Service.ConfigHash].
type tableCache map[uint64]tableFuture

const maxCachedTables = 64

// startBuild computes the table of service in a new goroutine, unless c has an equal table.
func (c tableCache) startBuild(service Service) tableFuture {
	configHash := service.ConfigHash()
	if future, cached := c[configHash]; cached {
		return future
	}
	if len(c) == maxCachedTables {
		clear(c)
	}
	future := sync.OnceValues(func() (Table, error) {
		built, err := service.WithTable()
		return built.Table, err
	})
	go future() //nolint:errcheck // The caller receives the result by calling future again.
	c[configHash] = future
	return future
}
