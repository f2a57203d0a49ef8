package bpf_test

import (
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/bpf"
)

func TestStoreUint16PreservesAdjacentFields(t *testing.T) {
	for i := range 4 {
		record := struct {
			_      uint32 // Aligns fields to 4 bytes.
			fields [4]uint16
		}{fields: [4]uint16{1, 2, 3, 4}}
		expected := record.fields
		expected[i] = 0xfedc
		bpf.StoreUint16(&record.fields[i], 0xfedc)
		if record.fields != expected {
			t.Errorf("fields after storing element %d = %x, expected %x", i, record.fields, expected)
		}
	}
}

// An Adoption records that a hash slot is moving to another backend. The daemon and the XDP program both write it.
func TestAdoptionCompareAndSwapDetectsConcurrentChange(t *testing.T) {
	adoption := &bpf.Adoption{PreviousOwner: 1, StartTime: 2}
	next := bpf.Adoption{PreviousOwner: 3, StartTime: 4}
	stale := adoption.Load()
	adoption.StartTime++
	if adoption.CompareAndSwap(stale, next) || adoption.PreviousOwner != 1 {
		t.Errorf("a swap with a stale value succeeded; adoption = %+v", *adoption)
	}
	if !adoption.CompareAndSwap(adoption.Load(), next) || *adoption != next {
		t.Errorf("adoption = %+v, expected %+v", *adoption, next)
	}
}

func TestBackendStoreWritesExactlyOneRecord(t *testing.T) {
	backend := bpf.Backend{
		NextHopMac: [6]byte{1, 2, 3, 4, 5, 6},
		SourceMac:  [6]byte{7, 8, 9, 10, 11, 12},
		Mtu:        13,
		Flags:      14,
		Source:     bpf.EncodeAddress(netip.MustParseAddr("2001:db8::1")),
		Address:    bpf.EncodeAddress(netip.MustParseAddr("2001:db8::2")),
		Ifindex:    15,
		Generation: 16,
		OnLink:     17,
	}
	actual := make([]bpf.Backend, 3)
	actual[1].Store(backend)
	expected := [3]bpf.Backend{1: backend}
	if [3]bpf.Backend(actual) != expected {
		t.Errorf("records = %+v, expected %+v", actual, expected)
	}
}
