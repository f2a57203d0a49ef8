package probe_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/health/probe/probetest"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestTCPToleratesLossReorderingAndDuplication(t *testing.T) {
	runForEachFamily(t, func(t *testing.T, f stackFixture) {
		request := newRandomBytes(5000)
		responseSuffix := newRandomBytes(20_000)
		f.startTCPServer(func(conn *net.TCPConn) {
			received := make([]byte, len(request))
			if _, err := io.ReadFull(conn, received); err == nil {
				_, _ = conn.Write(append(received, responseSuffix...))
			}
		})
		f.backend.SetImpairment(probetest.NewRandomImpairment(1))
		expected := slices.Concat(request, responseSuffix)
		var clients sync.WaitGroup
		for range 12 {
			conn := f.mustDial(spec.TCP)
			clients.Go(func() {
				// The second write happens while the first is still unacknowledged.
				for _, part := range [][]byte{request[:100], request[100:]} {
					if _, err := conn.Write(part); err != nil {
						t.Errorf("write request: %v", err)
					}
				}
				response, err := io.ReadAll(conn)
				if err != nil || !bytes.Equal(response, expected) {
					t.Errorf("read %d bytes with error %v, expected the %d bytes that the server sent",
						len(response), err, len(expected))
				}
			})
		}
		clients.Wait()
	})
}

func TestTCPReopensFullReceiveWindow(t *testing.T) {
	runForEachFamily(t, func(t *testing.T, f stackFixture) {
		data := newRandomBytes(1 << 20)
		f.startTCPServer(func(conn *net.TCPConn) { _, _ = io.CopyN(conn, conn, int64(len(data))) })
		var isWindowFull atomic.Bool
		f.backend.SetImpairment(func(packet []byte, isToBackend bool) []time.Duration {
			// The backend stops sending once the advertised window is smaller than a segment.
			segment, isTCP := decodeIPPacket(packet).TransportLayer().(*layers.TCP)
			if isToBackend && isTCP && int(segment.Window) < f.path.MTU {
				isWindowFull.Store(true)
			}
			return probetest.DeliverOnce
		})
		conn := f.mustDial(spec.TCP)
		_, err := conn.Write(data)
		testutil.Must(t, err)
		testutil.WaitUntil(t, "the receive window to fill", isWindowFull.Load)

		echoed, err := io.ReadAll(conn)
		testutil.Must(t, err)
		if !bytes.Equal(echoed, data) {
			t.Errorf("the %d echoed bytes differ from the %d that were sent", len(echoed), len(data))
		}
	})
}

func TestServerDoesNotAcceptUnusedConnections(t *testing.T) {
	runForEachFamily(t, func(t *testing.T, f stackFixture) {
		var acceptCount atomic.Int32
		f.startTCPServer(func(conn *net.TCPConn) { fmt.Fprint(conn, acceptCount.Add(1)) })
		for range 20 {
			testutil.Must(t, f.mustDial(spec.TCP).Close())
		}
		conn := f.mustDial(spec.TCP)
		response, err := io.ReadAll(conn)
		testutil.Must(t, err)
		if string(response) != "1" {
			t.Errorf("the server has accepted %s connections, expected only the one that was read", response)
		}
		testutil.Must(t, conn.Close())
		testutil.WaitUntil(t, "the listener to be the backend's only socket", func() bool {
			return f.countBackendSockets() == 1
		})
	})
}

func TestTCPRecoversFromAnySingleLostPacket(t *testing.T) {
	runForEachFamily(t, func(t *testing.T, f stackFixture) {
		const message = "hello"
		f.startTCPServer(func(conn *net.TCPConn) { _, _ = io.CopyN(conn, conn, int64(len(message))) })
		for lostIndex := range 7 {
			packetIndex := -1
			f.backend.SetImpairment(func([]byte, bool) []time.Duration {
				packetIndex++
				if packetIndex == lostIndex {
					return nil
				}
				return probetest.DeliverOnce
			})
			conn := f.mustDial(spec.TCP)
			fmt.Fprint(conn, message)
			if echoed, err := io.ReadAll(conn); err != nil || string(echoed) != message {
				t.Errorf("packet %d lost: read %q with error %v, expected %q", lostIndex, echoed, err, message)
			}
			conn.Close()
		}
	})
}
