package api

import (
	"net/netip"
	"time"
)

// A CaptureQuery requests a capture of the packets that are sent to VIPs, and of backends' replies in mode nat.
type CaptureQuery struct {
	Filter
	// Drop selects only packets that are dropped for this reason. The value "any" matches every reason.
	Drop string `json:"drop,omitempty"`
	// OneIn is the sampling rate: each matching packet is captured with probability 1/OneIn. 0 captures every
	// matching packet.
	OneIn uint32 `json:"one_in,omitempty"`
	// Count is the number of packets after which the capture ends, or 0 for no limit.
	Count uint `json:"count,omitempty"`
	// SnapLength is the number of bytes to copy from each frame, or 0 for the maximum.
	SnapLength int `json:"snap_length,omitempty"`
}

// A CaptureRecord is one element of a capture's stream.
type CaptureRecord struct {
	// Packet is nil in the first record, which confirms that the capture has started, and in a record that only
	// updates Lost.
	Packet *Packet `json:"packet,omitempty"`
	// Lost is the total number of matching packets that were not captured because they arrived too fast.
	Lost uint64 `json:"lost"`
}

// A Verdict is the action that the XDP program took on a packet.
type Verdict string

// The verdicts.
const (
	// Forwarded means that the packet was sent to its backend or, if it is a NAT reply, to its client.
	Forwarded Verdict = "forwarded"
	// Dropped means that the packet was discarded, and counted under a drop reason.
	Dropped Verdict = "dropped"
	// Answered means that the packet was an ICMP echo request, to which the program replied.
	Answered Verdict = "answered"
	// Passed means that the packet was passed to the host's network stack.
	Passed Verdict = "passed"
	// Deferred means that the packet was punted to the daemon's slow path. The fragments that the daemon then
	// injects are captured as further packets.
	Deferred Verdict = "deferred"
)

// A Packet is a captured packet with its verdict.
type Packet struct {
	Time time.Time `json:"time"`
	// Interface is the ingress interface. It is empty for a fragment that the daemon's slow path injected.
	Interface string `json:"interface"`
	// Source, Destination and Protocol are those of the IP header.
	Source      netip.Addr `json:"source"`
	Destination netip.Addr `json:"destination"`
	Protocol    uint8      `json:"protocol"`
	// Client (the client's address and port) and Port (the service's port) identify the packet's flow. For an ICMP
	// error they identify the flow of the quoted packet. Both ports are 0 if the packet has none, or if the XDP
	// program reached its verdict before parsing them.
	Client   netip.AddrPort `json:"client"`
	Port     uint16         `json:"port"`
	TCPFlags uint8          `json:"tcp_flags,omitempty"`
	Fragment bool           `json:"fragment,omitempty"`
	// Reply is true for a packet from a backend to a client in mode nat.
	Reply bool `json:"reply,omitempty"`

	Verdict Verdict    `json:"verdict"`
	Service Address    `json:"service,omitzero"`
	Backend netip.Addr `json:"backend,omitzero"`
	// Drop is the drop reason if Verdict is [Dropped].
	Drop string `json:"drop,omitempty"`
	// Reported is true if an ICMP error about the drop was sent to the packet's source.
	Reported bool `json:"reported,omitempty"`

	// Length is the size in bytes of the received Ethernet frame, and Frame holds its first bytes, unmodified.
	Length int    `json:"length"`
	Frame  []byte `json:"frame"`
}
