// Package apitest builds API values for tests of the code that displays them. Package api documents each field.
package apitest

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/api"
)

// NewSnapshot returns the state of a balancer that uses NAT, BGP and a cluster, uptimeSeconds after its start.
//
// The services are named s1, s2 and so on, and each has three backends. Backend n of a service has forwarded
// n*100 packets per second. The first backend of the last service is down.
func NewSnapshot(serviceCount int, uptimeSeconds uint64) api.Snapshot {
	startTime := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	snapshot := api.Snapshot{
		Time:       startTime.Add(time.Duration(uptimeSeconds) * time.Second),
		Version:    "v1",
		Started:    startTime,
		MaxFlows:   1000,
		FlowsLive:  250,
		Notes:      []string{"sample note"},
		Interfaces: []api.Interface{{Name: "eth0", XDP: "native"}},
		Services:   []api.Service{},
		Drops:      map[string]uint64{"no_service": 7 * uptimeSeconds, "too_big": 0},
		Handled:    map[string]uint64{"ping_answered": 1},
		NAT:        &api.NATTable{Open: 3, Ports: 36280, MostPortsUsed: 2},
		BGP:        newBGPStatus(),
		Cluster:    newClusterStatus(),
	}
	for index := range serviceCount {
		service := newService(uint16(index+1), uptimeSeconds)
		backends := newBackends(service, uptimeSeconds)
		if index == serviceCount-1 {
			backends[0].State = api.Down
			backends[0].Healthy = false
			backends[0].Problem = "connection refused"
			service.ActiveBackends--
		}
		snapshot.Services = append(snapshot.Services, service)
		snapshot.Backends = append(snapshot.Backends, backends...)
	}
	return snapshot
}

func newBGPStatus() *api.BGP {
	router := netip.MustParseAddr("10.0.0.1")
	return &api.BGP{
		ASN:    65001,
		Routes: []api.Route{{VIP: netip.MustParseAddr("203.0.113.1"), Demoted: true}},
		Peers: []api.BGPPeer{
			{Address: router, ASN: 65000, State: "established", Established: true, BFD: "up"},
			{Address: router.Next(), ASN: 65000, State: "idle"},
		},
	}
}

func newClusterStatus() *api.Cluster {
	return &api.Cluster{
		Disagreements: []string{"s1"},
		Members: []api.Member{
			{
				Address:      netip.MustParseAddrPort("10.9.0.1:7946"),
				Self:         true,
				Fingerprints: map[string]string{"203.0.113.1:1/tcp": "ffffffffffff"},
			},
			{Address: netip.MustParseAddrPort("10.9.0.2:7946"), FlowsSent: 5},
		},
	}
}

func newService(port uint16, uptimeSeconds uint64) api.Service {
	return api.Service{
		Address: api.Address{
			VIP:      netip.MustParseAddr("203.0.113.1"),
			Ports:    api.Ports{First: port, Last: port},
			Protocol: api.TCP,
		},
		Name:           fmt.Sprint("s", port),
		Mode:           api.L2,
		Hash:           api.Maglev,
		Tracking:       api.OnDemand,
		Slots:          101,
		Health:         api.Health{Type: api.HTTPCheck, Path: "/?token=secret"},
		Backends:       3,
		ActiveBackends: 3,
		Fingerprint:    "ffffffffffff",
		AdoptingSlots:  10,
		HoldingSlots:   1,
		Packets:        600 * uptimeSeconds,
	}
}

func newBackends(service api.Service, uptimeSeconds uint64) []api.Backend {
	var backends []api.Backend
	for number := byte(1); number <= 3; number++ {
		address := api.Endpoint{Addr: netip.AddrFrom4([4]byte{192, 0, 2, number})}
		backends = append(backends, api.Backend{
			Service:     service.Address,
			ServiceName: service.Name,
			Address:     address,
			State:       api.Active,
			Healthy:     true,
			Interface:   "eth0",
			NextHopMAC:  fmt.Sprintf("02:00:00:00:00:%02x", number),
			MTU:         1500,
			Slots:       25,
			Share:       0.25,
			Packets:     100 * uint64(number) * uptimeSeconds,
		})
	}
	return backends
}
