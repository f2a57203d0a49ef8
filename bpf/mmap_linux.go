package bpf

import (
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// A Mapping is a range of a BPF array's values, mapped into this process. The XDP program sees a write to Values
// immediately. The range counts as resident memory until Close, so large ranges should be mapped only briefly.
type Mapping[T any] struct {
	Values []T
	memory []byte
}

// MapValues maps the values of array in the index range [first, first+count). A range beyond the array's end is an
// error.
func MapValues[T any](array *ebpf.Map, first, count int) (Mapping[T], error) {
	return mapBytes[T](array, first*sizeOf[T](), count*sizeOf[T]())
}

// MapCounters maps only the per-CPU counters of page.
func MapCounters(page *ebpf.Map) (Mapping[Counters], error) {
	return mapBytes[Counters](page, countersOffset, int(page.ValueSize())-countersOffset)
}

func mapBytes[T any](array *ebpf.Map, offset, size int) (Mapping[T], error) {
	// mmap needs an offset that is a multiple of the memory page size.
	padding := offset % unix.Getpagesize()
	const protection = unix.PROT_READ | unix.PROT_WRITE
	memory, err := unix.Mmap(array.FD(), int64(offset-padding), padding+size, protection, unix.MAP_SHARED)
	if err != nil {
		return Mapping[T]{}, fmt.Errorf("mmap %s: %w", array, err)
	}
	return Mapping[T]{Values: castSlice[T](memory[padding:]), memory: memory}, nil
}

// Close unmaps the values. It does nothing if m is zero or already closed.
func (m *Mapping[T]) Close() {
	if m.memory != nil {
		_ = unix.Munmap(m.memory) // Munmap fails only for memory that Mmap did not return.
	}
	*m = Mapping[T]{}
}

// A Page is a view of one page in the BPF map named "pages",
// a record that holds the slots (hash buckets) and backends of several services.
type Page struct {
	*BalancerPage
	Counters []Counters // Indexed by CPU.
}

// countersOffset is the offset in a page of the first CPU's counters.
const countersOffset = int(unsafe.Sizeof(BalancerPage{}))

// PageSize returns the size in bytes of a page with counters for cpuCount CPUs.
func PageSize(cpuCount int) int { return countersOffset + cpuCount*sizeOf[Counters]() }

// AsPage returns a view of the page in memory.
func AsPage(memory []byte) Page {
	return Page{&castSlice[BalancerPage](memory)[0], castSlice[Counters](memory[countersOffset:])}
}

// AsBytes returns the memory of records, without copying it.
func AsBytes[T any](records []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(records))), len(records)*sizeOf[T]())
}

// AsWords returns memory as 64-bit words, without copying it.
func AsWords(memory []byte) []uint64 { return castSlice[uint64](memory) }

func castSlice[T any](memory []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), len(memory)/sizeOf[T]())
}

func sizeOf[T any]() int { return int(unsafe.Sizeof(*new(T))) }
