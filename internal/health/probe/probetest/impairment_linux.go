package probetest

import (
	"math/rand/v2"
	"time"
)

// An Impairment simulates an unreliable network. It returns one delay for each copy of packet to deliver, so an
// empty result drops the packet. It may also modify packet.
type Impairment func(packet []byte, isToBackend bool) (delays []time.Duration)

// DeliverOnce is the result of an [Impairment] that delivers one copy of a packet immediately.
var DeliverOnce = []time.Duration{0}

// DropAll is an [Impairment] that drops every packet.
func DropAll([]byte, bool) []time.Duration { return nil }

// NewRandomImpairment returns an impairment that drops 10% of the packets, delays 10% and duplicates 10%.
func NewRandomImpairment(seed uint64) Impairment {
	random := rand.New(rand.NewPCG(seed, 0))
	return func([]byte, bool) []time.Duration {
		switch random.IntN(10) {
		case 0:
			return nil
		case 1:
			return []time.Duration{5 * time.Millisecond}
		case 2:
			return []time.Duration{0, 2 * time.Millisecond}
		}
		return DeliverOnce
	}
}
