package netstate

import (
	"slices"
	"testing"
)

func TestComputeFreePorts(t *testing.T) {
	for _, test := range []struct {
		name, ephemeralRange, reservedRanges string
		expected                             []uint16
	}{
		{"both sides of the ephemeral range", "1026\t65534\n", "\n", []uint16{1024, 1025, 65535}},
		{"reserved ports", "1024\t65535\n", "2000,3000-3002\n", []uint16{2000, 3000, 3001, 3002}},
		{"reserved well-known ports", "1024\t65535\n", "80,1023-1024\n", []uint16{1024}},
		{"no free ports", "1024\t65535\n", "\n", nil},
	} {
		actual, err := computeFreePorts(test.ephemeralRange, test.reservedRanges)
		if err != nil || !slices.Equal(actual, test.expected) {
			t.Errorf("%s: ports = %v, error = %v; expected %v", test.name, actual, err, test.expected)
		}
	}
}

func TestComputeFreePortsRejectsInvalidRanges(t *testing.T) {
	if _, err := computeFreePorts("1024 65536", ""); err == nil {
		t.Error("port 65536 was accepted in the ephemeral range")
	}
	if _, err := computeFreePorts("1024 65535", "http"); err == nil {
		t.Error("a service name was accepted as a reserved port")
	}
}
