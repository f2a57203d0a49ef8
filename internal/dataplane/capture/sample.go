//go:build linux

package capture

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
)

// A Sample is a packet as it arrived, the fields that the XDP program parsed from it, and the program's decision. A
// field is zero if the program finished with the packet before it determined that field.
type Sample struct {
	Time time.Time
	// Interface is the index of the receiving interface,
	// or 0 for a frame that the daemon buffered or fragmented, and then reinjected.
	Interface int
	// Frame is truncated to the snap length, and Length is its original size in bytes.
	Frame  []byte
	Length int

	Source, Destination netip.Addr
	Protocol            uint8
	// Client and Port, which is the service's port, identify the flow. For an ICMP error it is the flow of the quoted
	// packet.
	Client   netip.AddrPort
	Port     uint16
	TCPFlags uint8
	Fragment bool
	// Reply is true for a packet from a backend in NAT mode.
	Reply bool

	Verdict xdp.Verdict
	Service spec.Address
	Backend netip.Addr
	// Drop is the drop reason, or empty if the packet was not dropped.
	Drop string
}

// getBootTime returns the time at which the kernel's monotonic clock was 0.
func getBootTime() time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime) // This fails only for an unknown clock.
	return time.Now().Add(-time.Duration(uptime.Nano()))
}

// decodeSample decodes a ring buffer record: a bpf.CaptureMetadata followed by the frame.
func decodeSample(record []byte, bootTime time.Time) *Sample {
	header := make([]bpf.CaptureMetadata, 1)
	headerSize := copy(bpf.AsBytes(header), record)
	metadata := &header[0]
	sample := &Sample{
		Time:        bootTime.Add(time.Duration(metadata.Time)),
		Frame:       record[headerSize:],
		Length:      int(metadata.Length),
		Source:      metadata.Source.Addr(),
		Destination: metadata.Destination.Addr(),
		Protocol:    metadata.IpProtocol,
		Client:      netip.AddrPortFrom(metadata.Client.Addr(), bpf.SwapPortBytes(uint16(metadata.Ports))),
		Port:        bpf.SwapPortBytes(uint16(metadata.Ports >> 16)),
		Fragment:    metadata.IsFragment,
		Reply:       metadata.IsReply,
		Verdict:     xdp.Verdict(metadata.Verdict),
	}
	if !metadata.Reinjected {
		sample.Interface = int(metadata.Ifindex)
	}
	if metadata.IpProtocol == unix.IPPROTO_TCP {
		sample.TCPFlags = metadata.TcpFlags
	}
	if metadata.Protocol != 0 {
		sample.Service = spec.Address{
			VIP:      metadata.Vip.Addr(),
			Ports:    spec.Ports{First: metadata.FirstPort, Last: metadata.LastPort},
			Protocol: spec.Protocol(metadata.Protocol),
		}
	}
	if metadata.HasBackend {
		sample.Backend = metadata.Backend.Addr()
	}
	if metadata.Dropped {
		sample.Drop = bpf.DropReason(metadata.DropReason).Label()
	}
	return sample
}
