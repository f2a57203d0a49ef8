package api

import (
	"net/netip"
	"time"
)

// BGP is the state of a balancer's BGP sessions and announcements.
type BGP struct {
	ASN      uint32     `json:"asn"`
	RouterID netip.Addr `json:"router_id"`
	Peers    []BGPPeer  `json:"peers"`
	Routes   []Route    `json:"routes"`
}

// A BGPPeer is a router to which the balancer announces its VIPs.
type BGPPeer struct {
	Address netip.Addr `json:"address"`
	ASN     uint32     `json:"asn"`
	// State is the state of the BGP session in lower case, such as active or established.
	State       string `json:"state"`
	Established bool   `json:"established"`
	// Since is the time at which Established last changed, or zero if it has not changed.
	Since time.Time `json:"since,omitzero"`
	// GracefulRestart is true if the peer retains the routes while the daemon restarts.
	GracefulRestart bool `json:"graceful_restart"`
	// BFD is the state of the BFD session, or empty if BFD is not configured.
	BFD string `json:"bfd,omitempty"`
	// Problem is the reason why the session is down, or another warning about the session.
	Problem string `json:"problem,omitempty"`
}

// A Route is an announced VIP.
type Route struct {
	VIP netip.Addr `json:"vip"`
	// Demoted is true if the route is announced with a lower preference because the VIP has no healthy backend.
	Demoted bool `json:"demoted"`
}
