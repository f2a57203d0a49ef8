//go:build linux

package top

import (
	"time"

	"github.com/lbctl/lbctl/api"
)

// A Frame holds the traffic rates that are computed from two snapshots of the daemon's counters. It is one line of
// the output of 'lbctl top --json'.
type Frame struct {
	Time time.Time `json:"time"`
	trafficRates
	DropRates map[string]float64 `json:"drops_per_second"`
	Services  []serviceRates     `json:"services"`

	// status is the balancer's status in the later of the two snapshots.
	status api.Status
}

// trafficRates holds rates per second.
type trafficRates struct {
	Packets     float64 `json:"packets_per_second"`
	Bits        float64 `json:"bits_per_second"`
	Connections float64 `json:"connections_per_second"`
}

type serviceRates struct {
	Address api.Address `json:"address"`
	Name    string      `json:"name,omitempty"`
	trafficRates
	Backends []backendRates `json:"backends"`

	status *api.Service
}

type backendRates struct {
	Address api.Endpoint     `json:"address"`
	State   api.BackendState `json:"state"`
	Healthy bool             `json:"healthy"`
	Problem string           `json:"problem,omitempty"`
	// SlotShare and TrafficShare are fractions from 0 to 1: of the service's hash table entries (slots) that the
	// backend owns, and of the service's packets that it receives.
	SlotShare    float64 `json:"slot_share"`
	TrafficShare float64 `json:"traffic_share"`
	trafficRates
}

// A counterKey identifies the counters of a backend, or of a service if backend is the zero value.
type counterKey struct {
	service api.Address
	backend api.Endpoint
}

// newFrame computes the rates over the interval between the snapshots previous and current. If selected is not the
// zero address, the frame has only the service at that address.
func newFrame(previous, current api.Snapshot, selected api.Address) Frame {
	elapsed := current.Time.Sub(previous.Time)
	frame := Frame{
		Time:      current.Time,
		DropRates: map[string]float64{},
		Services:  []serviceRates{},
		status:    current.Status,
	}
	for reason, count := range current.Drops {
		frame.DropRates[reason] = computeRate(previous.Drops[reason], count, elapsed)
	}
	previousCounters := indexCounters(previous)
	for index, service := range current.Services {
		if selected != (api.Address{}) && selected != service.Address {
			continue
		}
		previousTraffic := previousCounters[counterKey{service: service.Address}]
		entry := serviceRates{
			Address:      service.Address,
			Name:         service.Name,
			trafficRates: computeTrafficRates(previousTraffic, service.Traffic, elapsed),
			Backends:     []backendRates{},
			status:       &current.Services[index],
		}
		for _, backend := range current.BackendsOf(service.Address) {
			key := counterKey{service: service.Address, backend: backend.Address}
			rates := computeTrafficRates(previousCounters[key], backend.Traffic, elapsed)
			entry.Backends = append(entry.Backends, newBackendRates(backend, rates, entry.Packets))
		}
		frame.Packets += entry.Packets
		frame.Bits += entry.Bits
		frame.Connections += entry.Connections
		frame.Services = append(frame.Services, entry)
	}
	return frame
}

func newBackendRates(backend api.Backend, rates trafficRates, servicePacketRate float64) backendRates {
	entry := backendRates{
		Address:      backend.Address,
		State:        backend.State,
		Healthy:      backend.Healthy,
		Problem:      backend.Problem,
		SlotShare:    backend.Share,
		trafficRates: rates,
	}
	if servicePacketRate > 0 {
		entry.TrafficShare = min(rates.Packets/servicePacketRate, 1)
	}
	return entry
}

func indexCounters(snapshot api.Snapshot) map[counterKey]api.Traffic {
	counters := make(map[counterKey]api.Traffic, len(snapshot.Services)+len(snapshot.Backends))
	for _, service := range snapshot.Services {
		counters[counterKey{service: service.Address}] = service.Traffic
	}
	for _, backend := range snapshot.Backends {
		counters[counterKey{service: backend.Service, backend: backend.Address}] = backend.Traffic
	}
	return counters
}

func computeTrafficRates(previous, current api.Traffic, elapsed time.Duration) trafficRates {
	return trafficRates{
		Packets:     computeRate(previous.Packets, current.Packets, elapsed),
		Bits:        8 * computeRate(previous.Bytes, current.Bytes, elapsed),
		Connections: computeRate(previous.Connections, current.Connections, elapsed),
	}
}

// computeRate returns the increase of a counter per second. It assumes that a counter that decreased was reset to 0.
// It returns 0 if elapsed is not positive, which happens when the system clock is set back.
func computeRate(previous, current uint64, elapsed time.Duration) float64 {
	if elapsed <= 0 {
		return 0
	}
	increase := current
	if current >= previous {
		increase -= previous
	}
	return float64(increase) / elapsed.Seconds()
}
