//go:build linux

package slowpath

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/health/probe"
)

const (
	// probeSocketBufferSize, in bytes, is enough for the packets of tens of thousands of probes that start at the same
	// time.
	probeSocketBufferSize = 32 << 20
	// probeKeyTimeout is how long an unused key stays in the program's map. It far exceeds any probe's timeout.
	probeKeyTimeout = 5 * time.Minute
)

// encapBuffers holds the input and the output of one run of the encapsulation program.
type encapBuffers struct{ input, output [4096]byte }

var encapBufferPool = sync.Pool{New: func() any { return new(encapBuffers) }}

// A ProbeTransport sends health check probes to backends, encapsulated by the same code as client packets, and
// receives their replies. It implements [probe.Transport] and is safe for concurrent use.
type ProbeTransport struct {
	encapProgram *ebpf.Program
	// keyMap holds the pairs of VIP and source address for which the XDP program intercepts replies.
	keyMap *ebpf.Map
	// socket receives the replies, to which the XDP program gives a private EtherType.
	socket packetSocket

	mu             sync.Mutex
	lastUseByKey   map[bpf.ProbeKey]time.Time
	nextExpiryTime time.Time
}

// OpenProbeTransport returns a transport that receives replies once the XDP program is attached.
func OpenProbeTransport(programLoader *loader.Loader) (*ProbeTransport, error) {
	t := &ProbeTransport{lastUseByKey: map[bpf.ProbeKey]time.Time{}}
	if err := t.open(programLoader); err != nil {
		t.Close()
		return nil, fmt.Errorf("prepare health checks: %w", err)
	}
	return t, nil
}

func (t *ProbeTransport) open(programLoader *loader.Loader) (err error) {
	t.socket, err = openPacketSocket(bpf.ProbeEtherType)
	if err != nil {
		return err
	}
	// A large send buffer keeps a slow interface from delaying probes on the others. The default sizes are sufficient
	// for a few backends, so a failure is not fatal.
	_ = t.socket.setBufferSizes(probeSocketBufferSize)
	t.encapProgram, err = programLoader.LoadProgram(bpf.BalancerProgEncapProbe)
	if err != nil {
		return err
	}
	t.keyMap, err = programLoader.Map(bpf.BalancerMapProbeKeys).Clone()
	return err
}

// Close releases the transport, and makes Receive return os.ErrClosed.
func (t *ProbeTransport) Close() {
	t.socket.Close()
	t.encapProgram.Close()
	t.keyMap.Close()
}

// Send implements [probe.Transport].
func (t *ProbeTransport) Send(path probe.Path, packet []byte) error {
	key := bpf.ProbeKey{Vip: bpf.EncodeAddress(path.VIP), Source: bpf.EncodeAddress(path.Source)}
	if err := t.registerKey(key); err != nil {
		return err
	}
	buffers := encapBufferPool.Get().(*encapBuffers)
	defer encapBufferPool.Put(buffers)

	// The program's input is the backend's record, space for an Ethernet header, and the IP packet.
	route := []bpf.Backend{servicemap.EncodeRoute(path.Mode, path.Backend, path.NextHop)}
	input := append(buffers.input[:0], bpf.AsBytes(route)...)
	input = append(input, make([]byte, ethernetHeaderSize)...)
	input = append(input, packet...)
	run := ebpf.RunOptions{Data: input, DataOut: buffers.output[:]}
	verdict, err := t.encapProgram.Run(&run)
	if err != nil {
		return fmt.Errorf("encapsulate the probe for %s: %w", path.Backend, err)
	}
	if xdp.Verdict(verdict) != xdp.VerdictTransmit {
		return fmt.Errorf("encapsulate the probe for %s: the XDP program returned verdict %d", path.Backend, verdict)
	}
	return t.socket.SendFrame(path.NextHop.Interface, run.DataOut)
}

// registerKey makes the XDP program intercept the replies that match key, and expires the keys that are unused.
func (t *ProbeTransport) registerKey(key bpf.ProbeKey) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if now.After(t.nextExpiryTime) {
		t.nextExpiryTime = now.Add(probeKeyTimeout)
		maps.DeleteFunc(t.lastUseByKey, func(key bpf.ProbeKey, lastUse time.Time) bool {
			if now.Sub(lastUse) <= probeKeyTimeout {
				return false
			}
			return t.keyMap.Delete(key) == nil
		})
	}
	if _, isRegistered := t.lastUseByKey[key]; !isRegistered {
		if err := t.keyMap.Put(key, uint8(1)); err != nil {
			return fmt.Errorf("register the probe's addresses with the XDP program: %w", err)
		}
	}
	t.lastUseByKey[key] = now
	return nil
}

// Receive implements [probe.Transport].
func (t *ProbeTransport) Receive(buffer []byte) ([]byte, error) {
	size, err := t.socket.Read(buffer)
	if err != nil {
		return nil, err
	}
	// The kernel has already removed any VLAN tag.
	return buffer[min(ethernetHeaderSize, size):size], nil
}
