package e2e

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. A
// forwardingPath, such as l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

// Values of the traffic class byte (the IPv4 TOS byte), which has the DSCP in its upper six bits and ECN in the rest.
const (
	dscpExpeditedForwarding  = 46 << 2
	ecnCapableTransport      = 0b10
	ecnCongestionExperienced = 0b11
)

// getTrafficClassField returns a pointer to the traffic class in the outermost IP header of frame.
func getTrafficClassField(frame gopacket.Packet) *uint8 {
	if ip, isIPv4 := frame.NetworkLayer().(*layers.IPv4); isIPv4 {
		return &ip.TOS
	}
	return &frame.NetworkLayer().(*layers.IPv6).TrafficClass
}

// mustReceiveTrafficClass returns the traffic class of the next datagram on socket.
func mustReceiveTrafficClass(t testing.TB, socket *net.UDPConn) uint8 {
	t.Helper()
	testutil.Must(t, socket.SetReadDeadline(time.Now().Add(netlab.DefaultTimeout)))
	controlMessage := make([]byte, 64)
	_, controlSize, _, _, err := socket.ReadMsgUDP(make([]byte, ethernetMTU), controlMessage)
	testutil.Must(t, err)
	_, value, _, err := unix.ParseOneSocketControlMessage(controlMessage[:controlSize])
	testutil.Must(t, err)
	// IPv4 delivers one byte. IPv6 delivers an int in host byte order, whose other bytes are zero.
	return slices.Max(value)
}

// expectTrafficClassPropagated expects the client's DSCP and ECN bits in the tunnel's outer header and at the
// backend's socket. It also expects a congestion mark on the outer header to reach that socket. The first
// backend must be behind the router.
func (env *testEnv) expectTrafficClassPropagated(path forwardingPath) {
	const sentClass = dscpExpeditedForwarding | ecnCapableTransport
	expectClass := func(location string, actual, expected uint8) {
		env.t.Helper()
		if actual != expected {
			env.t.Errorf("traffic class %s = %#x, expected %#x", location, actual, expected)
		}
	}
	serverAddr := getVIPAddrPort(path.vipFamily, netlab.Port+1)
	env.mustAddService(fmt.Sprint(serverAddr, "/udp"), path, env.Backends[:1])
	listener, err := env.Backends[0].ListenUDP(serverAddr)
	testutil.Must(env.t, err)
	defer listener.Close()
	server := listener.(*net.UDPConn)
	env.mustSetSocketOption(server, path.vipFamily, optionReceiveTrafficClass, 1)

	backendLink := env.mustOpenPacketSocket(env.RoutedLAN.Bridge)
	flow := env.mustOpenUDPFlowTo(serverAddr)
	payload := newPayload(20)
	env.mustSetSocketOption(flow, path.vipFamily, optionTrafficClass, sentClass)
	env.mustSend(flow, payload)
	tunnelFrame := env.mustCaptureFrame(backendLink, payload)
	expectClass("in the outer header", *getTrafficClassField(tunnelFrame), sentClass)
	expectClass("at the backend", mustReceiveTrafficClass(env.t, server), sentClass)

	// The same frame is sent again, with the mark that a congested router would set.
	*getTrafficClassField(tunnelFrame) |= ecnCongestionExperienced
	ethernet := tunnelFrame.LinkLayer().(*layers.Ethernet)
	outerIP := tunnelFrame.NetworkLayer().(ipHeaderLayer)
	markedFrame := mustSerialize(env.t, ethernet, outerIP, gopacket.Payload(outerIP.LayerPayload()))
	testutil.Must(env.t, backendLink.Send(markedFrame))
	expectClass("at the backend after congestion", mustReceiveTrafficClass(env.t, server),
		dscpExpeditedForwarding|ecnCongestionExperienced)
}

func TestTunnelsPropagateDSCPAndECN(t *testing.T) {
	t.Parallel()
	newEnvForPath(t, ipipIPv4, 1).reuseForEachPath(encapPaths, (*testEnv).expectTrafficClassPropagated)
}
