package bpf

import (
	"math"
	"sync/atomic"
	"unsafe"
)

// StoreUint16 stores value in field atomically, and after all earlier stores. Go has no 16-bit atomics, so it rewrites
// the aligned 32-bit word that contains field. No other goroutine or program may write to that word.
func StoreUint16(field *uint16, value uint16) {
	byteOffset := uintptr(unsafe.Pointer(field)) & 2
	word := (*uint32)(unsafe.Add(unsafe.Pointer(field), -int(byteOffset)))
	shift := 8 * byteOffset
	atomic.StoreUint32(word, *word&^(math.MaxUint16<<shift)|uint32(value)<<shift)
}

// Load returns a copy of the receiver, which records a hash slot's transfer to another backend. The read is atomic,
// because the XDP program may change the record concurrently.
func (a *Adoption) Load() Adoption {
	word := atomic.LoadUint32(a.asWord())
	return *(*Adoption)(unsafe.Pointer(&word))
}

// CompareAndSwap atomically replaces the record with next if it equals old, and reports whether it did.
func (a *Adoption) CompareAndSwap(old, next Adoption) bool {
	return atomic.CompareAndSwapUint32(a.asWord(), old.packWord(), next.packWord())
}

func (a *Adoption) asWord() *uint32 { return (*uint32)(unsafe.Pointer(a)) }

func (a *Adoption) packWord() uint32 { return uint32(a.PreviousOwner) | uint32(a.StartTime)<<16 }

// Store overwrites b with next, one atomic 64-bit word at a time, so that the XDP program sees no torn word. The
// word that holds Flags is stored last, because the flags may declare the other fields valid.
func (b *Backend) Store(next Backend) {
	const wordCount = unsafe.Sizeof(next) / 8
	const flagsWord = unsafe.Offsetof(next.Flags) / 8
	var source [wordCount]uint64
	*(*Backend)(unsafe.Pointer(&source)) = next
	target := (*[wordCount]uint64)(unsafe.Pointer(b))
	for i := range wordCount {
		index := (flagsWord + 1 + i) % wordCount
		atomic.StoreUint64(&target[index], source[index])
	}
}
