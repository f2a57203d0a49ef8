//go:build linux

package dataplanetest

import (
	"net/netip"
	"sync"

	"github.com/cilium/ebpf"
)

// An Attachment simulates an interface: it keeps running the last program that was attached to it, even while the data
// plane is closed or reopened.
type Attachment struct {
	fixture *Fixture
	mu      sync.RWMutex
	program *ebpf.Program
}

// NewAttachment returns a simulated interface to which the fixture's program is attached.
func (f *Fixture) NewAttachment() *Attachment {
	f.t.Helper()
	a := &Attachment{fixture: f}
	f.t.Cleanup(func() { a.program.Close() })
	f.Must(f.TakeOver(a.Attach))
	return a
}

// Attach replaces the running program. It is the callback to pass to the data plane's TakeOver.
func (a *Attachment) Attach(program *ebpf.Program) error {
	clone, err := program.Clone()
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.program.Close()
	a.program = clone
	return nil
}

// WithProgram calls use with the running program, which is not replaced during the call. It is safe for concurrent use.
func (a *Attachment) WithProgram(use func(*ebpf.Program) error) error {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return use(a.program)
}

// ExpectBackend sends a packet of flow, and fails the test unless the running program forwards it to expected.
func (a *Attachment) ExpectBackend(flow Flow, flags TCPFlags, expected netip.Addr) {
	t := a.fixture.t
	t.Helper()
	var actual netip.Addr
	err := a.WithProgram(func(program *ebpf.Program) (err error) {
		actual, err = sendThrough(program, flow, flags)
		return err
	})
	if err != nil || actual != expected {
		t.Fatalf("the running program sent %s to %s (error %v), expected %s", flow.Client, actual, err, expected)
	}
}
