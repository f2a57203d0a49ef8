//go:build linux

package cluster

import (
	"bytes"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/testutil"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))
	m.Run()
}

// maxMessageDelaySeconds is the longest time between an event on one node and its arrival on another.
const maxMessageDelaySeconds = 4

// A simulation is a cluster on one goroutine. Each node runs the real [Member] and the real XDP program. The clock
// advances in whole seconds on request, and the network consists of byte queues with random delays.
type simulation struct {
	t      *testing.T
	random *rand.Rand
	// currentSecond is the simulated time in seconds since the start.
	currentSecond int
	nodes         []*simulatedNode
	links         []*simulatedLink
	// createdNodeCount includes the nodes that have been removed.
	createdNodeCount int
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	return &simulation{t: t, random: rand.New(rand.NewPCG(seed, 6))}
}

func (s *simulation) getTime() time.Time { return time.Unix(1e9+int64(s.currentSecond), 0) }

// A simulatedLink is the stream from one node to another.
type simulatedLink struct {
	source, destination *simulatedNode
	sender              *sender
	receiver            *receiver
	// The sender writes to sendBuffer, and the receiver reads from receiveBuffer. inFlight holds the data in between.
	sendBuffer, receiveBuffer bytes.Buffer
	inFlight                  []segment
	// deliveredSecond is the send time of the latest delivered segment. Everything that happened on source before that
	// second has arrived.
	deliveredSecond int
}

// A segment is the data that a sender wrote in one second.
type segment struct {
	data                      []byte
	sendSecond, arrivalSecond int
}

// findLink returns nil if there is no link from source to destination.
func (s *simulation) findLink(source, destination *simulatedNode) *simulatedLink {
	for _, link := range s.links {
		if link.source == source && link.destination == destination {
			return link
		}
	}
	return nil
}

func (s *simulation) mustConnect(source, destination *simulatedNode) *simulatedLink {
	link := &simulatedLink{source: source, destination: destination}
	var err error
	link.sender, err = openSender(source, destination.address, &link.sendBuffer)
	testutil.Must(s.t, err)
	link.receiver, err = openReceiver(destination, destination, source.address, &link.receiveBuffer)
	testutil.Must(s.t, err)
	s.links = append(s.links, link)
	return link
}

// disconnectNode closes every link from or to node, and discards the data in flight.
func (s *simulation) disconnectNode(node *simulatedNode) {
	var remaining []*simulatedLink
	for _, link := range s.links {
		if link.source != node && link.destination != node {
			remaining = append(remaining, link)
			continue
		}
		link.sender.close()
		link.receiver.close(io.EOF)
	}
	s.links = remaining
}

// mustTransferData sends the pending updates of link, and delivers in order the segments that are due.
func (s *simulation) mustTransferData(link *simulatedLink) {
	testutil.Must(s.t, link.sender.sendPending())
	link.inFlight = append(link.inFlight, segment{
		data:          bytes.Clone(link.sendBuffer.Bytes()),
		sendSecond:    s.currentSecond,
		arrivalSecond: s.currentSecond + s.random.IntN(maxMessageDelaySeconds),
	})
	link.sendBuffer.Reset()
	for len(link.inFlight) > 0 && link.inFlight[0].arrivalSecond <= s.currentSecond {
		arrived := link.inFlight[0]
		link.inFlight = link.inFlight[1:]
		link.receiveBuffer.Write(arrived.data)
		for link.receiveBuffer.Len() > 0 {
			testutil.Must(s.t, link.receiver.receiveMessage())
		}
		link.deliveredSecond = arrived.sendSecond
	}
}

// advanceClock runs the daemons and the network for the given number of seconds.
func (s *simulation) advanceClock(seconds int) {
	// A sweep (a scan of the whole flow table) waits for an RCU grace period in real time, so sweeps are rare.
	const meanSecondsBetweenSweeps = 60
	for range seconds {
		s.currentSecond++
		for _, node := range s.nodes {
			node.AdvanceClock(1)
			if node.isDaemonRunning() {
				node.mustRunPeriodicWork(s.random.IntN(meanSecondsBetweenSweeps) == 0)
			}
			for _, peer := range s.nodes {
				if peer != node && node.isOnline() && peer.isOnline() && s.findLink(node, peer) == nil {
					s.mustConnect(node, peer)
				}
			}
		}
		for _, link := range s.links {
			s.mustTransferData(link)
		}
	}
}

// isReplicatedThrough reports whether every node has received all that happened on the others up to and including
// the given second.
func (s *simulation) isReplicatedThrough(second int) bool {
	isFullMesh := len(s.links) == len(s.nodes)*(len(s.nodes)-1)
	return isFullMesh && !slices.ContainsFunc(s.links, func(link *simulatedLink) bool {
		return link.deliveredSecond <= second
	})
}

// synchronize advances the clock until all updates, and the updates that they cause in turn, have arrived.
func (s *simulation) synchronize() { s.advanceClock(3 * maxMessageDelaySeconds) }
