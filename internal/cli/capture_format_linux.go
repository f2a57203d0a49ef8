package cli

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/api"
)

var protocolNames = map[uint8]string{
	unix.IPPROTO_TCP:    "tcp",
	unix.IPPROTO_UDP:    "udp",
	unix.IPPROTO_ICMP:   "icmp",
	unix.IPPROTO_ICMPV6: "icmp6",
}

// tcpFlagNames is indexed by the flag's bit position in the TCP header.
var tcpFlagNames = []string{"FIN", "SYN", "RST", "PSH", "ACK"}

// printPacket prints one line for a captured packet.
func printPacket(w io.Writer, packet *api.Packet) error {
	timestamp := packet.Time.Local().Format("15:04:05.000000")
	_, err := fmt.Fprintf(w, "%s %s %s, %d bytes: %s\n",
		timestamp, getIngressName(packet), formatHeaders(packet), packet.Length, formatVerdict(packet))
	return err
}

// getIngressName returns the interface that received packet, or "slow-path" if the daemon injected the packet.
func getIngressName(packet *api.Packet) string { return cmp.Or(packet.Interface, "slow-path") }

func formatHeaders(packet *api.Packet) string {
	protocol := cmp.Or(protocolNames[packet.Protocol], fmt.Sprint("protocol ", packet.Protocol))
	fields := []string{protocol, formatAddresses(packet)}
	for bit, name := range tcpFlagNames {
		if packet.TCPFlags&(1<<bit) != 0 {
			fields = append(fields, name)
		}
	}
	if packet.Fragment {
		fields = append(fields, "fragment")
	}
	return strings.Join(fields, " ")
}

// formatAddresses returns the addresses and ports of the packet's flow. For a NAT reply or an ICMP error, it also
// returns the addresses in the IP header, which differ from those of the flow.
func formatAddresses(packet *api.Packet) string {
	ipAddresses := fmt.Sprintf("%s > %s", packet.Source, packet.Destination)
	vip := cmp.Or(packet.Service.VIP, packet.Destination)
	flow := fmt.Sprintf("%s > %s", packet.Client, netip.AddrPortFrom(vip, packet.Port))
	switch {
	case packet.Port == 0 && packet.Client.Port() == 0:
		return ipAddresses
	case packet.Reply:
		return ipAddresses + " answering " + flow
	case packet.Protocol == unix.IPPROTO_TCP || packet.Protocol == unix.IPPROTO_UDP:
		return flow
	default:
		return ipAddresses + " about " + flow
	}
}

func formatVerdict(packet *api.Packet) string {
	text := string(packet.Verdict)
	switch packet.Verdict {
	case api.Forwarded:
		text += " to " + packet.Backend.String()
		if packet.Reply {
			text = "forwarded to client " + packet.Client.Addr().String()
		}
	case api.Dropped:
		text += " as " + packet.Drop
	case api.Passed:
		text += " to this host"
	case api.Deferred:
		text += " to the slow path"
	}
	if packet.Backend.IsValid() && packet.Verdict != api.Forwarded {
		text += ", for backend " + packet.Backend.String()
	}
	// Reported means that an ICMP error about the drop was sent to the packet's source.
	if packet.Reported {
		text += "; the sender was told"
	}
	return text
}
