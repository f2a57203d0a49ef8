package probe_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/health/probe"
	"github.com/lbctl/lbctl/internal/health/probe/probetest"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestRefusedAndResetConnections(t *testing.T) {
	runForEachFamily(t, func(t *testing.T, f stackFixture) {
		_, err := f.stack.Dial(f.ctx, f.path, spec.TCP, f.serverAddr)
		expectErrorIs(t, err, syscall.ECONNREFUSED)

		conn := f.mustDial(spec.UDP)
		fmt.Fprint(conn, "request")
		_, err = conn.Read(make([]byte, 1))
		expectErrorIs(t, err, syscall.ECONNREFUSED)

		f.startTCPServer(func(conn *net.TCPConn) { _ = conn.SetLinger(0) })
		_, err = io.ReadAll(f.mustDial(spec.TCP))
		expectErrorIs(t, err, syscall.ECONNRESET)
	})
}

func TestRepliesWithWrongAckOrNonceAreIgnored(t *testing.T) {
	runForEachFamily(t, func(t *testing.T, f stackFixture) {
		const timeout = 100 * time.Millisecond
		f.startTCPServer(func(*net.TCPConn) {})
		f.backend.SetImpairment(func(packet []byte, isToBackend bool) []time.Duration {
			const ackNumberOffset = 8
			switch decoded := decodeIPPacket(packet); {
			case isToBackend:
			case decoded.Layer(layers.LayerTypeTCP) != nil:
				packet[len(decoded.NetworkLayer().LayerContents())+ackNumberOffset] ^= 0x40
			default:
				packet[len(packet)-1]++ // The last byte of the echo reply's nonce.
			}
			return probetest.DeliverOnce
		})
		const openPort, closedPort = netlab.Port, netlab.Port + 1
		for _, port := range []uint16{openPort, closedPort} {
			ctx, cancel := context.WithTimeout(f.ctx, timeout)
			_, err := f.stack.Dial(ctx, f.path, spec.TCP, netip.AddrPortFrom(f.path.VIP, port))
			expectErrorIs(t, err, context.DeadlineExceeded)
			cancel()
		}
		ctx, cancel := context.WithTimeout(f.ctx, timeout)
		defer cancel()
		expectErrorIs(t, f.stack.Ping(ctx, f.path, f.path.VIP), context.DeadlineExceeded)
	})
}

func TestDeadlineAndCloseUnblockRead(t *testing.T) {
	runForEachFamily(t, func(t *testing.T, f stackFixture) {
		const delay = 20 * time.Millisecond
		f.startTCPServer(func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) })
		for _, protocol := range []spec.Protocol{spec.TCP, spec.UDP} {
			conn := f.mustDial(protocol)
			testutil.Must(t, conn.SetDeadline(time.Now().Add(delay)))
			_, err := conn.Read(make([]byte, 1))
			expectErrorIs(t, err, os.ErrDeadlineExceeded)
			_, err = conn.Write([]byte{1})
			expectErrorIs(t, err, os.ErrDeadlineExceeded)

			testutil.Must(t, conn.SetDeadline(time.Time{}))
			time.AfterFunc(delay, func() { conn.Close() })
			_, err = conn.Read(make([]byte, 1))
			expectErrorIs(t, err, net.ErrClosed)
		}
	})
}

// hasProbeMarkers reports whether packet has the header values by which the XDP program recognizes a health probe: a
// reserved source port, a fixed TTL, and a fixed IPv4 ID or IPv6 flow label.
func hasProbeMarkers(packet gopacket.Packet) bool {
	if transport := packet.TransportLayer(); transport != nil {
		sourcePort := binary.BigEndian.Uint16(transport.LayerContents())
		if sourcePort-bpf.ProbeFirstPort >= bpf.ProbePortCount {
			return false
		}
	}
	switch ip := packet.NetworkLayer().(type) {
	case *layers.IPv4:
		return ip.TTL == bpf.ProbeTTL && ip.Id == bpf.ProbeMark && ip.Flags == layers.IPv4DontFragment
	case *layers.IPv6:
		return ip.HopLimit == bpf.ProbeTTL && ip.FlowLabel == uint32(bpf.ProbeMark)
	}
	return false
}

func TestPacketsHaveProbeMarkersAndFitMTU(t *testing.T) {
	runForEachFamily(t, func(t *testing.T, f stackFixture) {
		f.startTCPServer(func(*net.TCPConn) {})
		f.path.MTU = 600
		var sent []gopacket.Packet
		f.backend.SetImpairment(func(packet []byte, isToBackend bool) []time.Duration {
			if isToBackend {
				sent = append(sent, decodeIPPacket(packet))
			}
			return probetest.DeliverOnce
		})
		testutil.Must(t, f.stack.Ping(f.ctx, f.path, f.path.VIP))
		fmt.Fprint(f.mustDial(spec.UDP), "odd")
		_, err := f.mustDial(spec.TCP).Write(newRandomBytes(2000))
		testutil.Must(t, err)
		f.backend.SetImpairment(nil)

		const minPacketCount = 7 // A ping, a datagram, a SYN and four data segments.
		if len(sent) < minPacketCount {
			t.Fatalf("%d packets were sent, expected at least %d", len(sent), minPacketCount)
		}
		for _, packet := range sent {
			if !hasProbeMarkers(packet) || len(packet.Data()) > f.path.MTU {
				t.Errorf("a packet lacks the probe markers or exceeds the MTU: %v", packet)
			}
		}
	})
}

func TestSourcePortsAreAllocatedRoundRobinUntilExhausted(t *testing.T) {
	runForEachFamily(t, func(t *testing.T, f stackFixture) {
		closedConn := f.mustDial(spec.UDP)
		closedConn.Close()
		freedAddr := closedConn.LocalAddr().String()
		isAllocated := map[string]bool{}
		const portCount = int(bpf.ProbePortCount)
		for i := range portCount {
			conn, err := f.stack.Dial(f.ctx, f.path, spec.UDP, f.serverAddr)
			testutil.Must(t, err)
			localAddr := conn.LocalAddr().String()
			if isAllocated[localAddr] {
				t.Fatalf("connection %d got %s, which is in use", i, localAddr)
			}
			if isLast := i == portCount-1; (localAddr == freedAddr) != isLast {
				t.Fatalf("connection %d got %s, expected the freed %s to be reused last", i, localAddr, freedAddr)
			}
			isAllocated[localAddr] = true
		}
		_, err := f.stack.Dial(f.ctx, f.path, spec.UDP, f.serverAddr)
		expectErrorIs(t, err, probe.ErrNoPorts)
	})
}

func TestZeroPathUsesHostSockets(t *testing.T) {
	runForEachFamily(t, func(t *testing.T, f stackFixture) {
		loopback := f.path.Backend
		testutil.Must(t, f.stack.Ping(f.ctx, probe.Path{}, loopback))
		if !probe.IsLocalAddress(loopback) {
			t.Errorf("IsLocalAddress(%s) = false, expected true", loopback)
		}
		if probe.IsLocalAddress(f.path.VIP) {
			t.Errorf("IsLocalAddress(%s) = true, expected false", f.path.VIP)
		}
	})
}
