package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. A
// forwardingPath, such as l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

// sshPort represents a port on which the balancer host itself listens, and for which there is no service.
const sshPort = 22

// If packets for a VIP port without a service were passed to a host with IP forwarding, it would route them back to the
// router, in a loop.
func TestVIPPacketsWithoutServiceAreDropped(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		family := path.vipFamily
		vip := netlab.VIP[family]
		env := newEnvForPath(t, path, 1)
		testutil.Must(t, env.Balancer.SetSysctls(ipForwardingSysctls))
		env.mustAddWebService(path, "tcp", env.Backends)
		hostStack := env.mustOpenPacketSocket(env.Balancer.Eth0)

		env.expectPingReplies(vip)
		env.mustSend(env.mustOpenUDPFlowTo(getVIPAddrPort(family, sshPort)), nil)
		env.mustSend(env.mustOpenUDPFlow(family), nil) // The port matches the service, but the protocol does not.
		syn := buildSYNPacket(t, netip.AddrPortFrom(env.Client.Addr[family], 1024), getVIPAddrPort(family, sshPort))
		for _, protocol := range []layers.IPProtocol{layers.IPProtocolTCP, layers.IPProtocolSCTP} {
			_, err := env.mustOpenRawSocket(fmt.Sprintf("ip:%d", protocol), vip).Write(syn[ipHeaderSize[family]:])
			testutil.Must(t, err)
		}
		env.waitForDropCount("no_service", 4)

		// The marker is sent last. The host's network stack must receive no packet for the VIP before the marker.
		marker := newPayload(20)
		env.mustSend(env.mustOpenUDPFlowTo(env.Balancer.Addr.ServerAddr(family)), marker)
		frame, err := hostStack.ReadMatching(func(frame []byte) bool {
			return bytes.Contains(frame, vip.AsSlice()) || bytes.HasSuffix(frame, marker)
		})
		testutil.Must(t, err)
		if !bytes.HasSuffix(frame, marker) {
			t.Errorf("the host's stack received a frame for the VIP: %x", frame)
		}
	})
}

func TestLocalVIPPassesOtherPortsToHost(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 1)
		hostServer := getVIPAddrPort(path.vipFamily, sshPort)
		testutil.Must(t, env.Balancer.Serve(hostServer))
		testutil.Must(t, env.Balancer.Serve(netlab.VIP.ServerAddr(path.vipFamily)))
		expectHostAndServiceReachable := func() {
			t.Helper()
			env.waitForReplyFrom(env.mustOpenUDPFlowTo(hostServer), env.Balancer)
			testutil.Must(t, env.mustConnectFrom(env.Client, hostServer).Upload(largeTransferSize))
			env.mustEcho(env.mustOpenUDPFlowTo(hostServer), newPayload(fragmentedPayloadSize))
			env.expectPingReplies(hostServer.Addr())
			if actual := env.mustConnectAndClose(path.vipFamily); actual != env.Backends[0].Name {
				t.Errorf("a connection to the service reached %s, expected %s", actual, env.Backends[0].Name)
			}
		}

		env.mustAddVIPToLoopback(env.Balancer, path.vipFamily)
		env.mustAddWebService(path, "tcp", env.Backends)
		expectHostAndServiceReachable()

		env.mustRemoveVIPFromLoopback(env.Balancer, path.vipFamily)
		flow := env.mustOpenUDPFlowTo(hostServer)
		testutil.WaitUntil(t, "packets for the host's port to be dropped", func() bool {
			env.mustSend(flow, nil)
			return env.getDropCount("no_service") > 0
		})
		env.expectPingReplies(hostServer.Addr())

		env.mustAddVIPToLoopback(env.Balancer, path.vipFamily)
		expectHostAndServiceReachable()
	})
}

// expectTTLExpiry sends a datagram into a forwarding loop through balancers. It expects the datagram to be
// forwarded more than once, and the client to receive an ICMP Time Exceeded error.
func (env *testEnv) expectTTLExpiry(family netlab.Family, balancers ...*testEnv) {
	env.t.Helper()
	const initialTTL = 64
	flow := env.mustOpenUDPFlow(family)
	env.mustSetSocketOption(flow, family, optionReceiveErrors, 1)
	if _, err := flow.RoundTrip(nil); !errors.Is(err, unix.EHOSTUNREACH) {
		env.t.Errorf("the client's error = %v, expected EHOSTUNREACH for ICMP Time Exceeded", err)
	}
	var forwardCount uint64
	for _, balancer := range balancers {
		forwardCount += balancer.getOnlyService().Packets
	}
	if forwardCount < 2 || forwardCount >= initialTTL {
		env.t.Errorf("the datagram was forwarded %d times, expected 2 to %d", forwardCount, initialTTL-1)
	}
}

func TestLoopBetweenTwoBalancersEndsAtTTL(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 0)
		second := env.mustStartSecondBalancer()
		env.mustAddWebService(path, "udp", []*netlab.Node{second.Balancer})
		second.mustAddWebService(path, "udp", []*netlab.Node{env.Balancer})
		// The ICMP error returns to the previous hop, which is the other balancer host. That host must route it.
		testutil.Must(t, env.Balancer.SetSysctls(ipForwardingSysctls))
		testutil.Must(t, second.Balancer.SetSysctls(ipForwardingSysctls))
		env.expectTTLExpiry(path.vipFamily, env, second)
	})
}

func TestLoopThroughRoutingBackendEndsAtTTL(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 0)
		// This backend lacks the VIP, so it routes the packet back toward the balancer.
		backend := env.mustAddNode("router2", env.LAN, netlab.PlainVeth)
		testutil.Must(t, backend.SetSysctls(ipForwardingSysctls))
		env.mustAddWebService(path, "udp", []*netlab.Node{backend})
		env.expectTTLExpiry(path.vipFamily, env)
	})
}
