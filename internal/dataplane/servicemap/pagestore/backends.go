//go:build linux

package pagestore

import "github.com/lbctl/lbctl/bpf"

// A page is a BPF map that holds the slots (hash buckets), backend records and counters of several services.

// A Group identifies a block of bpf.BackendsPerGroup backend records and their counters. Groups are numbered across
// all pages, and each belongs to one service.
type Group uint16

// PageIndex returns the index of the page that contains g.
func (g Group) PageIndex() int { return int(g) / bpf.GroupsPerPage }

// firstIndex returns the index of g's first record within its page.
func (g Group) firstIndex() int { return int(g) % bpf.GroupsPerPage * bpf.BackendsPerGroup }

// A BackendRef locates one backend's record and counters.
type BackendRef struct {
	Group Group
	// Offset is the backend's index within Group.
	Offset int
}

func (r BackendRef) index() int { return r.Group.firstIndex() + r.Offset }

// Traffic counts forwarded packets, their bytes, and the connections that they opened.
type Traffic struct{ Packets, Bytes, Connections uint64 }

// Add adds other to t.
func (t *Traffic) Add(other Traffic) {
	t.Packets += other.Packets
	t.Bytes += other.Bytes
	t.Connections += other.Connections
}

func sumOverCPUs(perCPU []bpf.Counters, index int) (sum Traffic) {
	for cpu := range perCPU {
		counters := &perCPU[cpu]
		sum.Add(Traffic{counters.Traffic[index].Packets, counters.Traffic[index].Bytes, counters.Connections[index]})
	}
	return sum
}

// InitGroup zeroes the records and counters of group, and creates its page if necessary.
func (s *Store) InitGroup(group Group) error {
	if err := s.Allocate(group.PageIndex()); err != nil {
		return err
	}
	first := group.firstIndex()
	return s.withPage(group.PageIndex(), func(page bpf.Page) {
		clear(page.Backends[first:][:bpf.BackendsPerGroup])
		for cpu := range page.Counters {
			clear(page.Counters[cpu].Traffic[first:][:bpf.BackendsPerGroup])
			clear(page.Counters[cpu].Connections[first:][:bpf.BackendsPerGroup])
		}
	})
}

// ReadBackends copies the backend records of group to target, which has bpf.BackendsPerGroup elements.
func (s *Store) ReadBackends(group Group, target []bpf.Backend) error {
	return s.withPage(group.PageIndex(), func(page bpf.Page) { copy(target, page.Backends[group.firstIndex():]) })
}

// WriteBackend replaces a backend's record. The program may read the record meanwhile.
func (s *Store) WriteBackend(ref BackendRef, record bpf.Backend) error {
	return s.withPage(ref.Group.PageIndex(), func(page bpf.Page) { page.Backends[ref.index()].Store(record) })
}

// ReadTraffic copies the counters of group, summed over all CPUs, to target, which has bpf.BackendsPerGroup elements.
func (s *Store) ReadTraffic(group Group, target []Traffic) error {
	return s.withPage(group.PageIndex(), func(page bpf.Page) {
		for offset := range target {
			target[offset] = sumOverCPUs(page.Counters, group.firstIndex()+offset)
		}
	})
}

// MoveTraffic adds the counters of source to those of target and zeroes them. The XDP program must not be updating the
// counters of either.
func (s *Store) MoveTraffic(source, target BackendRef) error {
	var moved Traffic
	err := s.withPage(source.Group.PageIndex(), func(page bpf.Page) {
		moved = sumOverCPUs(page.Counters, source.index())
		for cpu := range page.Counters {
			page.Counters[cpu].Traffic[source.index()] = bpf.Traffic{}
			page.Counters[cpu].Connections[source.index()] = 0
		}
	})
	if err != nil || moved == (Traffic{}) {
		return err
	}
	return s.withPage(target.Group.PageIndex(), func(page bpf.Page) {
		counters := &page.Counters[0]
		counters.Traffic[target.index()].Packets += moved.Packets
		counters.Traffic[target.index()].Bytes += moved.Bytes
		counters.Connections[target.index()] += moved.Connections
	})
}

// ReadPacketCount returns the number of packets that were sent to a backend. It keeps the page's counters mapped, so
// it is cheap to call repeatedly for backends in any pages.
func (s *Store) ReadPacketCount(ref BackendRef) (uint64, error) {
	pageIndex := ref.Group.PageIndex()
	if _, isMapped := s.counterMappings[pageIndex]; !isMapped {
		mapping, err := bpf.MapCounters(s.pages.handles[pageIndex])
		if err != nil {
			return 0, err
		}
		s.counterMappings[pageIndex] = mapping
	}
	return sumOverCPUs(s.counterMappings[pageIndex].Values, ref.index()).Packets, nil
}

func (s *Store) unmapCounters(pageIndex int) {
	mapping := s.counterMappings[pageIndex]
	mapping.Close()
	delete(s.counterMappings, pageIndex)
}
