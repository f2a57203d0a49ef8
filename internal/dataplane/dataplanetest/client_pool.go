//go:build linux

package dataplanetest

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
)

// A ClientPool opens, uses and closes TCP connections, and checks that none changes its backend. It does not use the
// test's state, so it can run on its own goroutine while the test changes the data plane.
type ClientPool struct {
	// OpenLimit is the number of opened connections beyond which closed ones are not replaced. 0 means no limit.
	OpenLimit int
	// RoundCount is the number of completed calls of SendRound.
	RoundCount atomic.Int64

	service     spec.Address
	random      *rand.Rand
	firstFlow   int
	openedCount int
	connections []pooledConnection
}

type pooledConnection struct {
	flow Flow
	// backend is invalid while the connection is closed.
	backend netip.Addr
}

// NewClientPool returns a pool of connections to service, whose number is size. Its flows have the [NewFlow] indexes
// above firstFlow, which is also the random seed.
func NewClientPool(service spec.Address, size, firstFlow int) *ClientPool {
	return &ClientPool{
		service:     service,
		random:      rand.New(rand.NewPCG(1, uint64(firstFlow))),
		firstFlow:   firstFlow,
		connections: make([]pooledConnection, size),
	}
}

// AbandonConnections discards all connections without closing them, so that the next round opens new ones.
func (p *ClientPool) AbandonConnections() { clear(p.connections) }

// SendRound opens the closed connections and sends one packet on each connection through program. Half of the
// connections never close, and each of the others is reset with probability 1/10.
func (p *ClientPool) SendRound(program *ebpf.Program) error {
	for i := range p.connections {
		connection := &p.connections[i]
		if !connection.backend.IsValid() {
			if p.OpenLimit > 0 && p.openedCount >= p.OpenLimit {
				continue
			}
			if err := p.open(program, connection); err != nil {
				return err
			}
		}
		flags := ACK
		if i%2 == 0 && p.random.IntN(10) == 0 {
			flags = RST
		}
		actual, err := sendThrough(program, connection.flow, flags)
		if err != nil {
			return err
		}
		if actual != connection.backend || !actual.IsValid() {
			return fmt.Errorf("connection %s moved from %s to %s", connection.flow.Client, connection.backend, actual)
		}
		if flags == RST {
			connection.backend = netip.Addr{}
		}
	}
	p.RoundCount.Add(1)
	return nil
}

func (p *ClientPool) open(program *ebpf.Program, connection *pooledConnection) (err error) {
	p.openedCount++
	connection.flow = NewFlow(p.service, p.firstFlow+p.openedCount)
	connection.backend, err = sendThrough(program, connection.flow, SYN)
	return err
}

// sendThrough runs a packet of flow through program, and returns the IPv4 backend that it is forwarded to.
func sendThrough(program *ebpf.Program, flow Flow, flags TCPFlags) (netip.Addr, error) {
	output := make([]byte, 512)
	verdict, err := program.Run(&ebpf.RunOptions{Data: flow.BuildFrame(flags, 0), DataOut: output})
	return DecodeBackend(xdp.Verdict(verdict), output), err
}
