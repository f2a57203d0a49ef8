//go:build linux

// Package slowpath handles the packets that pass between the XDP program and the daemon. A [Worker] processes the
// packets that the program punts, and a [ProbeTransport] carries health check probes and their replies.
package slowpath

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/slowpath/ipv4frag"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
)

// maxOutputSize, in bytes, exceeds the largest IP packet plus any encapsulation.
const maxOutputSize = 1 << 17

// A PathMTU is a router's report that an encapsulated packet from Source to Backend was larger than MTU.
type PathMTU struct {
	Source, Backend netip.Addr
	MTU             int
}

// A FrameSender transmits Ethernet frames.
type FrameSender interface {
	// SendFrame sends frame on the interface with index ifindex, and does not retain frame.
	SendFrame(ifindex int, frame []byte) error
	Close() error
}

// A Worker handles what one run of the program cannot: it buffers fragments that arrive before their first fragment,
// and fragments IPv4 packets that are too big for their tunnel. It makes no forwarding decision itself, but reinjects
// each frame into the program and sends the result.
type Worker struct {
	loader   *loader.Loader
	events   *ringbuf.Reader
	sender   FrameSender
	pathMTUs chan<- PathMTU
	done     chan struct{}

	// Only the worker's goroutine uses these.
	earlyFragments fragmentQueue
	input, output  []byte
}

// Start starts a worker that sends frames through a packet socket. It reports lowered path MTUs on pathMTUs, and
// discards a report if the channel is full.
func Start(programLoader *loader.Loader, pathMTUs chan<- PathMTU) (*Worker, error) {
	socket, err := openPacketSocket(0)
	if err != nil {
		return nil, fmt.Errorf("start the slow path: %w", err)
	}
	return StartWithSender(programLoader, pathMTUs, socket)
}

// StartWithSender is like [Start], but sends frames through sender. The worker closes sender, even on an error.
func StartWithSender(programLoader *loader.Loader, pathMTUs chan<- PathMTU, sender FrameSender) (*Worker, error) {
	events, err := ringbuf.NewReader(programLoader.Map(bpf.BalancerMapPuntEvents))
	if err != nil {
		sender.Close()
		return nil, fmt.Errorf("open the XDP program's ring buffer of punted packets: %w", err)
	}
	w := &Worker{
		loader:   programLoader,
		events:   events,
		sender:   sender,
		pathMTUs: pathMTUs,
		done:     make(chan struct{}),
		output:   make([]byte, maxOutputSize),
	}
	go w.serve()
	if err := programLoader.Map(bpf.BalancerMapPuntEnabled).Put(uint32(0), uint32(1)); err != nil {
		w.Close()
		return nil, fmt.Errorf("enable the slow path in the XDP program: %w", err)
	}
	return w, nil
}

// Close stops the worker. The program then drops the packets that it would have punted.
func (w *Worker) Close() {
	// If this fails the ring buffer fills up, which has the same effect.
	_ = w.loader.Map(bpf.BalancerMapPuntEnabled).Put(uint32(0), uint32(0))
	w.events.Close()
	<-w.done
	w.sender.Close()
}

func (w *Worker) serve() {
	defer close(w.done)
	var record ringbuf.Record
	for {
		w.retryDueFragments()
		w.events.SetDeadline(w.earlyFragments.getNextRetryTime())
		err := w.events.ReadInto(&record)
		switch {
		case err == nil:
			w.handleEvent(record.RawSample)
		case errors.Is(err, os.ErrClosed):
			return
		case !errors.Is(err, os.ErrDeadlineExceeded):
			slog.Error("cannot read punted packets from the XDP program; it will drop them", "error", err)
			return
		}
	}
}

// handleEvent processes one ring buffer record: a bpf.PuntEvent followed by the frame.
func (w *Worker) handleEvent(record []byte) {
	var event bpf.PuntEvent
	headerSize, err := binary.Decode(record, binary.LittleEndian, &event)
	if err != nil || headerSize+int(event.FrameLength) > len(record) {
		return
	}
	frame := record[headerSize:][:event.FrameLength]
	switch event.Reason {
	case bpf.PuntPathMTU:
		select {
		case w.pathMTUs <- PathMTU{Source: event.Source.Addr(), Backend: event.Backend.Addr(), MTU: int(event.Mtu)}:
		default:
		}
	case bpf.PuntOversize:
		w.fragmentPacket(frame, int(event.L2Length), int(event.Mtu))
	case bpf.PuntEarlyFragment:
		w.earlyFragments.push(0, bytes.Clone(frame))
		for w.earlyFragments.isOverCapacity() {
			w.reinject(w.earlyFragments.popOldest(), true)
		}
	}
}

func (w *Worker) fragmentPacket(frame []byte, l2Length, mtu int) {
	fragmentCount := 0
	for fragment := range ipv4frag.Split(frame[:l2Length], frame[l2Length:], mtu) {
		w.reinject(fragment, true)
		fragmentCount++
	}
	if fragmentCount == 0 {
		// The packet cannot be fragmented. Reinjecting it makes the program count the drop.
		w.reinject(frame, true)
	}
}

func (w *Worker) retryDueFragments() {
	now := time.Now()
	for attempt := range retryDelays {
		isLastAttempt := attempt == len(retryDelays)-1
		for w.earlyFragments.isDue(attempt, now) {
			frame := w.earlyFragments.pop(attempt)
			if isStillEarly := w.reinject(frame, isLastAttempt); isStillEarly {
				w.earlyFragments.push(attempt+1, frame)
			}
		}
	}
}

// xdpContext is the kernel's struct xdp_md. In a test run its pointer fields hold offsets into the input.
type xdpContext struct {
	Data, DataEnd, DataMeta uint32
	_                       [3]uint32
}

// reinject runs frame through the program and sends the output. It reports whether frame is a fragment whose first
// fragment has still not arrived. With isLastAttempt, the program drops such a frame instead.
func (w *Worker) reinject(frame []byte, isLastAttempt bool) (isStillEarly bool) {
	metadata := make([]bpf.ReinjectMetadata, 1)
	if isLastAttempt {
		metadata[0].IsLastAttempt = 1
	}
	metadataBytes := bpf.AsBytes(metadata)
	w.input = append(append(w.input[:0], metadataBytes...), frame...)
	run := ebpf.RunOptions{
		Data:    w.input,
		DataOut: w.output,
		Context: xdpContext{Data: uint32(len(metadataBytes)), DataEnd: uint32(len(w.input))},
	}
	result, err := w.loader.RunProgram(&run)
	if err != nil {
		slog.Debug("cannot reinject a fragment into the XDP program", "error", err)
		return false
	}
	metadataSize := copy(metadataBytes, run.DataOut)
	if verdict := xdp.Verdict(result); verdict == xdp.VerdictTransmit || verdict == xdp.VerdictRedirect {
		w.sendFrame(int(metadata[0].Ifindex), run.DataOut[metadataSize:])
	}
	return metadata[0].IsEarly != 0
}

// sendFrame sends frame on the interface with index ifindex. The program leaves ifindex 0 if there is one interface.
func (w *Worker) sendFrame(ifindex int, frame []byte) {
	if ifindex == 0 {
		ifindex = w.loader.FirstInterfaceIndex()
	}
	_ = w.sender.SendFrame(ifindex, frame) // A full transmit queue drops the frame, as it would any other.
}
