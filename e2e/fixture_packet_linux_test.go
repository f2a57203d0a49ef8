package e2e

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

// Header sizes in bytes, without options.
const (
	udpHeaderSize = 8
	gueHeaderSize = 4
)

var ipHeaderSize = [...]int{netlab.IPv4: 20, netlab.IPv6: 40}

// An ipHeaderLayer is an IPv4 or IPv6 header.
type ipHeaderLayer interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

func newIPHeader(source, destination netip.Addr, protocol layers.IPProtocol) ipHeaderLayer {
	srcIP := source.AsSlice()
	dstIP := destination.AsSlice()
	if destination.Is4() {
		return &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: srcIP, DstIP: dstIP}
	}
	return &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: srcIP, DstIP: dstIP}
}

// mustSerialize returns the bytes of a packet, with its lengths and checksums filled in.
func mustSerialize(t testing.TB, packetLayers ...gopacket.SerializableLayer) []byte {
	t.Helper()
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	testutil.Must(t, gopacket.SerializeLayers(buffer, options, packetLayers...))
	return buffer.Bytes()
}

// buildUDPPacket returns an IP packet that contains a UDP datagram.
func buildUDPPacket(t testing.TB, source, destination netip.AddrPort, payload []byte) []byte {
	t.Helper()
	ip := newIPHeader(source.Addr(), destination.Addr(), layers.IPProtocolUDP)
	udp := &layers.UDP{SrcPort: layers.UDPPort(source.Port()), DstPort: layers.UDPPort(destination.Port())}
	testutil.Must(t, udp.SetNetworkLayerForChecksum(ip))
	return mustSerialize(t, ip, udp, gopacket.Payload(payload))
}

// buildSYNPacket returns an IP packet that contains a TCP SYN.
func buildSYNPacket(t testing.TB, source, destination netip.AddrPort) []byte {
	t.Helper()
	ip := newIPHeader(source.Addr(), destination.Addr(), layers.IPProtocolTCP)
	tcp := &layers.TCP{SrcPort: layers.TCPPort(source.Port()), DstPort: layers.TCPPort(destination.Port()), SYN: true}
	testutil.Must(t, tcp.SetNetworkLayerForChecksum(ip))
	return mustSerialize(t, ip, tcp)
}

// newPayload returns size pseudorandom bytes, the same for each call. Unlike zeros, they let a comparison detect data
// at a wrong offset.
func newPayload(size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload) // ChaCha8.Read never fails.
	return payload
}

// mustOpenRawSocket connects a raw IP socket of the client to destination. The network argument has the syntax of
// net.DialIP. With protocol 255, as in "ip4:255", each write includes the IP header.
func (env *testEnv) mustOpenRawSocket(network string, destination netip.Addr) *net.IPConn {
	env.t.Helper()
	var conn *net.IPConn
	testutil.Must(env.t, env.Client.RunInNamespace(func() (err error) {
		conn, err = net.DialIP(network, nil, &net.IPAddr{IP: destination.AsSlice()})
		return err
	}))
	env.t.Cleanup(func() { conn.Close() })
	return conn
}

// mustSendSYN starts an IPv4 TCP handshake from the client to server, and closes the socket without waiting.
func (env *testEnv) mustSendSYN(server netip.AddrPort) {
	env.t.Helper()
	testutil.Must(env.t, env.Client.RunInNamespace(func() error {
		socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(socket)
		err = unix.Connect(socket, &unix.SockaddrInet4{Addr: server.Addr().As4(), Port: int(server.Port())})
		if errors.Is(err, unix.EINPROGRESS) {
			return nil
		}
		return err
	}))
}

// expectPingReplies expects destination to answer both a small and a fragmented ICMP echo request.
func (env *testEnv) expectPingReplies(destination netip.Addr) {
	env.t.Helper()
	env.expectPingReply(destination, newPayload(100))
	env.runOnOneCPU(func() { env.expectPingReply(destination, newPayload(fragmentedPayloadSize)) })
}

func (env *testEnv) expectPingReply(destination netip.Addr, payload gopacket.Payload) {
	env.t.Helper()
	header := &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeEchoRequest, 0)}
	request := mustSerialize(env.t, header, payload)
	network := "ip4:1"
	replyType := byte(layers.ICMPv4TypeEchoReply)
	if destination.Is6() {
		// Only the type differs, because the kernel computes and verifies ICMPv6 checksums.
		network = "ip6:58"
		request[0] = layers.ICMPv6TypeEchoRequest
		replyType = layers.ICMPv6TypeEchoReply
	}
	conn := env.mustOpenRawSocket(network, destination)
	testutil.Must(env.t, conn.SetDeadline(time.Now().Add(netlab.DefaultTimeout)))
	_, err := conn.Write(request)
	testutil.Must(env.t, err)
	reply := make([]byte, jumboMTU)
	size, _, err := conn.ReadFrom(reply)
	testutil.Must(env.t, err)
	if reply[0] != replyType || !bytes.HasSuffix(reply[:size], payload) {
		env.t.Errorf("ping %s: received %.40x, expected an echo reply with the payload", destination, reply[:size])
	}
}

// runOnOneCPU pins the calling goroutine to one CPU while send runs. That keeps the sent packets in order, because each
// CPU has a receive queue of its own.
func (env *testEnv) runOnOneCPU(send func()) {
	env.t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowedCPUs, firstCPU unix.CPUSet
	testutil.Must(env.t, unix.SchedGetaffinity(0, &allowedCPUs))
	for cpu := 0; firstCPU.Count() == 0; cpu++ {
		if allowedCPUs.IsSet(cpu) {
			firstCPU.Set(cpu)
		}
	}
	testutil.Must(env.t, unix.SchedSetaffinity(0, &firstCPU))
	defer func() { testutil.Must(env.t, unix.SchedSetaffinity(0, &allowedCPUs)) }()
	send()
}

// An ipSocketOption holds the IPv4 and the IPv6 number of one socket option, indexed by netlab.Family.
type ipSocketOption [2]int

var (
	ipOptionLevel = [...]int{netlab.IPv4: unix.IPPROTO_IP, netlab.IPv6: unix.IPPROTO_IPV6}

	optionMTUDiscover         = ipSocketOption{unix.IP_MTU_DISCOVER, unix.IPV6_MTU_DISCOVER}
	optionReceiveErrors       = ipSocketOption{unix.IP_RECVERR, unix.IPV6_RECVERR}
	optionReceiveTrafficClass = ipSocketOption{unix.IP_RECVTOS, unix.IPV6_RECVTCLASS}
	optionTrafficClass        = ipSocketOption{unix.IP_TOS, unix.IPV6_TCLASS}
)

func (env *testEnv) mustSetSocketOption(conn syscall.Conn, family netlab.Family, option ipSocketOption, value int) {
	env.t.Helper()
	env.mustControlSocket(conn, func(fd int) error {
		return unix.SetsockoptInt(fd, ipOptionLevel[family], option[family], value)
	})
}

// mustControlSocket calls control with the file descriptor of conn.
func (env *testEnv) mustControlSocket(conn syscall.Conn, control func(fd int) error) {
	env.t.Helper()
	rawConn, err := conn.SyscallConn()
	testutil.Must(env.t, err)
	var controlErr error
	testutil.Must(env.t, rawConn.Control(func(fd uintptr) { controlErr = control(int(fd)) }))
	testutil.Must(env.t, controlErr)
}

func (env *testEnv) mustOpenPacketSocket(iface netlab.Interface) *netlab.PacketSocket {
	env.t.Helper()
	socket, err := iface.OpenPacketSocket()
	testutil.Must(env.t, err)
	return socket
}

// mustCaptureFrame returns the next Ethernet frame on socket that ends with payload.
func (env *testEnv) mustCaptureFrame(socket *netlab.PacketSocket, payload []byte) gopacket.Packet {
	env.t.Helper()
	frame, err := socket.ReadMatching(func(frame []byte) bool { return bytes.HasSuffix(frame, payload) })
	testutil.Must(env.t, err)
	return gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
}
