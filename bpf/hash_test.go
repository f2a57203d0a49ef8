package bpf_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/bpf"
)

// The flow hash selects one of a service's slots, which are hash buckets that are each assigned to a backend.

const (
	protocolTCP = 6
	protocolUDP = 17
)

// addressStrides are typical differences between consecutive addresses of an addressing plan.
var addressStrides = []int{1, 1 << 8, 1 << 16}

func newService(vip netip.AddrPort, protocol uint8, slotCount uint32, useFiveTuple bool) *bpf.Service {
	service := &bpf.Service{
		Node:      bpf.NewHashNode(1, vip.Addr(), protocol, vip.Port()),
		Protocol:  protocol,
		SlotCount: slotCount,
	}
	service.ConfigureFlowHash(useFiveTuple)
	return service
}

// If the flow hash changed, an upgrade would move every connection. The packet tests of the data plane check that
// the C implementation gives the same results.
func TestFlowHashIsUnchanged(t *testing.T) {
	for _, test := range []struct {
		vip                       string
		protocol                  uint8
		client                    string
		fiveTupleSlot, clientSlot int
	}{
		{"203.0.113.1:80", protocolTCP, "198.51.100.7:40000", 511054, 286189},
		{"203.0.113.1:80", protocolTCP, "198.51.100.7:40001", 702569, 286189},
		{"203.0.113.1:443", protocolTCP, "198.51.100.7:40000", 248380, 286189},
		{"203.0.113.1:80", protocolUDP, "198.51.100.7:40000", 685990, 286189},
		{"203.0.113.2:80", protocolTCP, "198.51.100.7:40000", 511104, 731291},
		{"[2001:db8::1]:443", protocolTCP, "[2001:db8:1:2:3:4:5:6]:50000", 714206, 878972},
		{"[2001:db8::1]:53", protocolUDP, "[2001:db8:ffff::1]:1", 533242, 159860},
	} {
		vip := netip.MustParseAddrPort(test.vip)
		client := netip.MustParseAddrPort(test.client)
		for useFiveTuple, expected := range map[bool]int{true: test.fiveTupleSlot, false: test.clientSlot} {
			actual := newService(vip, test.protocol, 1_000_003, useFiveTuple).ComputeSlot(client, vip.Port())
			if actual != expected {
				t.Errorf("%s to %s, protocol %d, useFiveTuple %t: slot = %d, expected %d",
					client, vip, test.protocol, useFiveTuple, actual, expected)
			}
		}
	}
}

// addToAddress returns addr with delta added to the 32-bit number at byteOffset.
func addToAddress(addr netip.Addr, byteOffset, delta int) netip.Addr {
	bytes := addr.AsSlice()
	binary.BigEndian.PutUint32(bytes[byteOffset:], binary.BigEndian.Uint32(bytes[byteOffset:])+uint32(delta))
	result, _ := netip.AddrFromSlice(bytes)
	return result
}

// computeChiSquaredZScore returns the number of standard deviations by which Pearson's chi-squared statistic of
// counts exceeds that of a uniformly random distribution. total is the sum of counts.
func computeChiSquaredZScore(counts []int, total int) float64 {
	mean := float64(total) / float64(len(counts))
	var chiSquared float64
	for _, count := range counts {
		chiSquared += (float64(count) - mean) * (float64(count) - mean) / mean
	}
	degreesOfFreedom := float64(len(counts) - 1)
	return (chiSquared - degreesOfFreedom) / math.Sqrt(2*degreesOfFreedom)
}

type flow struct {
	client                  netip.Addr
	clientPort, servicePort int
}

// A flowPattern returns the flow at index n of a regular sequence.
type flowPattern func(n int) flow

// buildFlowPatterns returns sequences of flows, by name, from clients whose addresses start at base.
func buildFlowPatterns(base netip.Addr) map[string]flowPattern {
	lastWord := base.BitLen()/8 - 4
	patterns := map[string]flowPattern{
		"all client ports": func(n int) flow { return flow{base, 1024 + n, 80} },
		"port scan":        func(n int) flow { return flow{base, 40000, 1 + n} },
		"equal ports":      func(n int) flow { return flow{base, 1 + n, 1 + n} },
		"pool of 250 addresses": func(n int) flow {
			return flow{addToAddress(base, lastWord, n%250), 32768 + n/250*2, 80}
		},
		"address and port increase together": func(n int) flow {
			return flow{addToAddress(base, lastWord, n), 1 + n, 80}
		},
	}
	for byteOffset := 0; byteOffset <= lastWord; byteOffset += 4 {
		for _, stride := range addressStrides {
			patterns[fmt.Sprintf("stride %d at byte %d", stride, byteOffset)] = func(n int) flow {
				return flow{addToAddress(base, byteOffset, n*stride), 40000, 80}
			}
		}
	}
	if base.Is6() {
		patterns["subnets of 250 hosts"] = func(n int) flow {
			return flow{addToAddress(addToAddress(base, 4, n/250), lastWord, n%250), 40000, 80}
		}
	}
	return patterns
}

func TestFlowHashDistributesRegularPatternsUniformly(t *testing.T) {
	const flowCount = 60_000
	const maxZScore = 5
	for base, vip := range map[string]string{"10.0.0.1": "203.0.113.1:80", "2001:db8::1": "[2001:db8:f::1]:80"} {
		for name, pattern := range buildFlowPatterns(netip.MustParseAddr(base)) {
			for _, slotCount := range []uint32{13, 251, 65537} {
				service := newService(netip.MustParseAddrPort(vip), protocolTCP, slotCount, true)
				counts := make([]int, slotCount)
				for n := range flowCount {
					next := pattern(n)
					client := netip.AddrPortFrom(next.client, uint16(next.clientPort))
					counts[service.ComputeSlot(client, uint16(next.servicePort))]++
				}
				if score := computeChiSquaredZScore(counts, flowCount); score > maxZScore {
					t.Errorf("%s from %s, %d slots: z-score = %.1f, expected at most %d",
						name, base, slotCount, score, maxZScore)
				}
			}
		}
	}
}

// computeLongestChain returns the length of the longest hash chain for the maximum number of services, where the
// function getVIP gives each VIP and each VIP has portsPerVIP consecutive ports.
func computeLongestChain(getVIP func(index int) netip.Addr, portsPerVIP int) int {
	lengths := map[int]int{}
	longest := 0
	for n := range bpf.MaxServices {
		node := bpf.NewHashNode(1, getVIP(n/portsPerVIP), protocolTCP, uint16(8000+n%portsPerVIP))
		lengths[node.ChainIndex()]++
		longest = max(longest, lengths[node.ChainIndex()])
	}
	return longest
}

// A service cannot be added to a full chain, so regular address plans must not fill one.
func TestRegularAddressPlansFitTheServiceHashTable(t *testing.T) {
	for _, base := range []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("2001:db8::1")} {
		for byteOffset := 0; byteOffset < base.BitLen()/8; byteOffset += 4 {
			for _, stride := range addressStrides {
				getVIP := func(index int) netip.Addr { return addToAddress(base, byteOffset, index*stride) }
				for portsPerVIP := 1; portsPerVIP <= bpf.MaxServices; portsPerVIP *= 2 {
					if longest := computeLongestChain(getVIP, portsPerVIP); longest > bpf.MaxChainLength {
						t.Fatalf("VIPs from %s, stride %d at byte %d, %d ports each: chain length %d exceeds %d",
							base, stride, byteOffset, portsPerVIP, longest, bpf.MaxChainLength)
					}
				}
			}
		}
	}
}
