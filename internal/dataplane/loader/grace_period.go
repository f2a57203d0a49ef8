//go:build linux

package loader

import (
	"fmt"

	"github.com/cilium/ebpf"
)

// A gracePeriodWaiter waits for an RCU grace period by updating a private map of maps. The kernel returns from such
// an update only after every running BPF program has finished.
type gracePeriodWaiter struct {
	outer, inner *ebpf.Map
}

// WaitForGracePeriod returns once the program has finished processing every packet that was in flight when the call
// began.
func (l *Loader) WaitForGracePeriod() error {
	if err := l.gracePeriod.wait(); err != nil {
		return fmt.Errorf("wait for an RCU grace period: %w", err)
	}
	return nil
}

func (w *gracePeriodWaiter) wait() error {
	if w.outer == nil {
		if err := w.createMaps(); err != nil {
			return err
		}
	}
	return w.outer.Put(uint32(0), w.inner)
}

func (w *gracePeriodWaiter) createMaps() error {
	innerSpec := &ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1}
	inner, err := ebpf.NewMap(innerSpec)
	if err != nil {
		return err
	}
	outer, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: "grace_period", Type: ebpf.ArrayOfMaps, KeySize: 4, ValueSize: 4, MaxEntries: 1, InnerMap: innerSpec,
	})
	if err != nil {
		inner.Close()
		return err
	}
	*w = gracePeriodWaiter{outer: outer, inner: inner}
	return nil
}

func (w *gracePeriodWaiter) close() {
	w.outer.Close()
	w.inner.Close()
}
