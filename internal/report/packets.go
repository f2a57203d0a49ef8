//go:build linux

package report

import (
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/dataplane/capture"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
)

// DescribePacket returns the API's form of a captured packet. Any goroutine may call it.
func DescribePacket(sample *capture.Sample, network NetworkReader) *api.Packet {
	packet := &api.Packet{
		Time:        sample.Time.Round(time.Microsecond),
		Source:      sample.Source,
		Destination: sample.Destination,
		Protocol:    sample.Protocol,
		Client:      sample.Client,
		Port:        sample.Port,
		TCPFlags:    sample.TCPFlags,
		Fragment:    sample.Fragment,
		Reply:       sample.Reply,
		Verdict:     getVerdict(sample),
		Service:     sample.Service,
		Backend:     sample.Backend,
		Drop:        sample.Drop,
		// A drop reason together with XDP_TX means that the program replaced the packet with an ICMP error to the
		// sender.
		Reported: sample.Drop != "" && sample.Verdict == xdp.VerdictTransmit,
		Length:   sample.Length,
		Frame:    sample.Frame,
	}
	if sample.Interface != 0 {
		packet.Interface = network.GetInterfaceName(sample.Interface)
	}
	return packet
}

func getVerdict(sample *capture.Sample) api.Verdict {
	switch {
	case sample.Drop != "":
		return api.Dropped
	case sample.Verdict == xdp.VerdictPass:
		return api.Passed
	case sample.Verdict == xdp.VerdictDrop:
		// XDP_DROP without a drop reason means that the program punted the packet to the slow path in the daemon.
		return api.Deferred
	case sample.Backend.IsValid():
		return api.Forwarded
	}
	return api.Answered
}
