//go:build linux

package dataplane_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/slowpath"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A slowPathFixture runs the real slow path, which is the code in the daemon that handles events. An event is a packet
// that the XDP program punts to user space: an out-of-order fragment, a packet that needs fragmenting, or an ICMP error
// that gives a tunnel's path MTU. The slow path's output goes to channels instead of a packet socket.
type slowPathFixture struct {
	*packetFixture
	worker     *slowpath.Worker
	sentFrames chan sentFrame
	pathMTUs   chan slowpath.PathMTU
}

type sentFrame struct {
	interfaceIndex int
	data           []byte
}

// A channelSender is a slowpath.FrameSender that writes to a buffered channel.
type channelSender struct {
	t      *testing.T
	frames chan<- sentFrame
}

func (s channelSender) SendFrame(interfaceIndex int, frame []byte) error {
	select {
	case s.frames <- sentFrame{interfaceIndex, bytes.Clone(frame)}:
	default:
		s.t.Errorf("the slow path sent more than %d unread frames", cap(s.frames))
	}
	return nil
}

func (channelSender) Close() error { return nil }

// startSlowPath runs the slow path until the test ends. It pins the test to one CPU, so that the slow path handles
// the test's events in order.
func (f *packetFixture) startSlowPath() *slowPathFixture {
	f.t.Helper()
	sentFrames := make(chan sentFrame, 1<<14)
	pathMTUs := make(chan slowpath.PathMTU, 256)
	worker, err := slowpath.StartWithSender(f.Loader, pathMTUs, channelSender{f.t, sentFrames})
	f.Must(err)
	f.t.Cleanup(worker.Close)
	pinToOneCPU(f.t)
	return &slowPathFixture{packetFixture: f, worker: worker, sentFrames: sentFrames, pathMTUs: pathMTUs}
}

func mustReceive[T any](t *testing.T, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(netlab.DefaultTimeout):
		t.Fatalf("timed out waiting for a %T", value)
	}
	return value
}

// mustReceiveDelivery waits for the next frame that the slow path sends to a backend, and decodes it.
func (s *slowPathFixture) mustReceiveDelivery() delivery {
	s.t.Helper()
	return s.mustDecode(mustReceive(s.t, s.sentFrames).data)
}

// expectNothingSent fails the test if the slow path has sent a frame that the test has not read.
func (s *slowPathFixture) expectNothingSent() {
	s.t.Helper()
	if count := len(s.sentFrames); count > 0 {
		s.t.Errorf("the slow path sent %d unexpected frames, the first being %.80x", count, (<-s.sentFrames).data)
	}
}

// buildPathMTUFrame returns an ICMP error about a tunnel packet, which makes the slow path report mtu.
func buildPathMTUFrame(mtu uint32) []byte {
	source := dataplanetest.Source4
	encapsulated := newIPPacket(source, source.Next(), layers.IPProtocolIPv4, makePattern(20))
	return icmpTooBig.newRouterError(encapsulated, mtu, 28).buildFrame()
}

// flushEvents waits until the slow path has handled all earlier events, by sending a marker event after them. It
// discards the unread path MTU reports, and returns their number.
func (s *slowPathFixture) flushEvents() (reportCount int) {
	s.t.Helper()
	const markerMTU = 777
	s.mustRun(buildPathMTUFrame(markerMTU), xdp.VerdictPass)
	for mustReceive(s.t, s.pathMTUs).MTU != markerMTU {
		reportCount++
	}
	return reportCount
}

// waitForCounterDeltas waits until isDone is true for the counters' increases over the values in before, and returns
// those increases.
func (f *packetFixture) waitForCounterDeltas(
	description string, before counterValues, isDone func(deltas counterValues) bool,
) (deltas counterValues) {
	f.t.Helper()
	defer func() {
		if f.t.Failed() {
			f.t.Logf("the counters increased by %v", deltas)
		}
	}()
	testutil.WaitUntil(f.t, description, func() bool {
		deltas = f.readCounters().subtract(before)
		return isDone(deltas)
	})
	return deltas
}
