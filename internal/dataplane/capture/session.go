//go:build linux

// Package capture samples the packets that the XDP program handles, together with what it decided for each.
package capture

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
)

const (
	// The program samples only until a deadline, the lease, so that a capture ends if the daemon dies. leaseSeconds is
	// the time from a renewal to that deadline.
	leaseSeconds         = 5
	leaseRenewalInterval = time.Second
	// lossCheckInterval is how often Read checks for lost samples.
	lossCheckInterval = 200 * time.Millisecond
	sampleRingSize    = 8 << 20 // Bytes.
)

// sessionMapNames lists the maps that each session creates for itself.
var sessionMapNames = []string{
	bpf.BalancerMapCaptureDeadline, bpf.BalancerMapSamples, bpf.BalancerMapSamplesLost, bpf.BalancerMapSampleScratch,
}

// ErrAlreadyRunning means that another session is active.
var ErrAlreadyRunning = errors.New("another capture is running, and only one is allowed; stop that one first")

// A Session is a running capture. It replaces the XDP program by a variant that forwards identically and also samples
// packets. Sampling stops a few seconds after the start unless [Session.Read] is running.
type Session struct {
	loader *loader.Loader
	// variant.Maps holds the maps that belong to this session.
	variant loader.Variant
	ring    *ringbuf.Reader
	// reloadErr is set if the capture program was stopped because it could not be reloaded.
	reloadErr atomic.Pointer[error]
}

// Start starts capturing the packets that match filter, without packet loss. The error may match [ErrAlreadyRunning]
// or [ErrInvalidFilter].
func Start(programLoader *loader.Loader, filter Filter) (*Session, error) {
	encodedFilter, err := filter.encode()
	if err != nil {
		return nil, err
	}
	s := &Session{loader: programLoader}
	s.variant = loader.Variant{
		ProgramName:   bpf.BalancerProgLbctlCapture,
		Maps:          map[string]*ebpf.Map{},
		Constants:     map[string]any{bpf.BalancerVarCaptureEnabled: true, bpf.BalancerVarActiveFilter: encodedFilter},
		OnReloadError: s.handleReloadError,
	}
	if err := s.start(); err != nil {
		s.closeMaps()
		if errors.Is(err, loader.ErrVariantActive) {
			return nil, ErrAlreadyRunning
		}
		return nil, fmt.Errorf("start the capture: %w", err)
	}
	return s, nil
}

func (s *Session) start() error {
	for _, name := range sessionMapNames {
		if err := s.createMap(name); err != nil {
			return fmt.Errorf("create map %s: %w", name, err)
		}
	}
	ring, err := ringbuf.NewReader(s.variant.Maps[bpf.BalancerMapSamples])
	if err != nil {
		return err
	}
	s.ring = ring
	if err := s.loader.StartVariant(&s.variant); err != nil {
		return err
	}
	// The lease starts after the load, which may take seconds.
	if err := s.renewLease(); err != nil {
		_ = s.loader.StopVariant(&s.variant) // The renewal's error is the one to report.
		return err
	}
	return nil
}

func (s *Session) createMap(name string) error {
	spec, err := loader.NewMapSpec(name)
	if err != nil {
		return err
	}
	if name == bpf.BalancerMapSamples {
		spec.MaxEntries = sampleRingSize
	}
	s.variant.Maps[name], err = ebpf.NewMap(spec)
	return err
}

// Stop attaches the normal program again and releases the session. It must not be called while Read is running.
func (s *Session) Stop() error {
	defer s.closeMaps()
	return s.loader.StopVariant(&s.variant)
}

func (s *Session) closeMaps() {
	if s.ring != nil {
		s.ring.Close()
	}
	for _, handle := range s.variant.Maps {
		handle.Close()
	}
}

func (s *Session) handleReloadError(err error) {
	slog.Error("cannot reload the capture's program; the capture has ended", "error", err)
	s.reloadErr.Store(&err)
}

func (s *Session) renewLease() error {
	if err := s.reloadErr.Load(); err != nil {
		return fmt.Errorf("continue the capture after a reload of the XDP program: %w", *err)
	}
	now, err := s.loader.ReadClock()
	if err != nil {
		return err
	}
	return s.variant.Maps[bpf.BalancerMapCaptureDeadline].Put(uint32(0), now+leaseSeconds)
}

// keepLease renews the lease until ctx ends or a renewal fails.
func (s *Session) keepLease(ctx context.Context) error {
	ticks := time.Tick(leaseRenewalInterval)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
			if err := s.renewLease(); err != nil {
				return err
			}
		}
	}
}

// Read calls visit for each sample until ctx ends or visit returns an error. lostCount is the total number of samples
// that were lost so far. visit is also called with a nil sample at the start, and whenever lostCount has increased.
// Read may run on any goroutine.
func (s *Session) Read(ctx context.Context, visit func(sample *Sample, lostCount uint64) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var renewer sync.WaitGroup
	defer renewer.Wait()
	defer cancel(nil)
	// The lease is renewed on its own goroutine, so that losses are still counted while visit blocks.
	renewer.Go(func() { cancel(s.keepLease(ctx)) })

	var lostCount uint64
	if err := visit(nil, lostCount); err != nil {
		return err
	}
	for ctx.Err() == nil {
		err := s.readSamples(lossCheckInterval, func(sample *Sample) error { return visit(sample, lostCount) })
		if err != nil {
			return err
		}
		latestCount, err := s.readLostCount()
		if err != nil {
			return err
		}
		if latestCount == lostCount {
			continue
		}
		lostCount = latestCount
		if err := visit(nil, lostCount); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// readSamples calls visit for each sample that arrives within duration.
func (s *Session) readSamples(duration time.Duration, visit func(*Sample) error) error {
	bootTime := getBootTime()
	deadline := time.Now().Add(duration)
	s.ring.SetDeadline(deadline)
	// The ring buffer reports the deadline only when it is empty, so the loop checks it too.
	for time.Now().Before(deadline) {
		record, err := s.ring.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			return fmt.Errorf("read the captured packets: %w", err)
		}
		if err := visit(decodeSample(record.RawSample, bootTime)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) readLostCount() (total uint64, _ error) {
	var perCPU []uint64
	if err := s.variant.Maps[bpf.BalancerMapSamplesLost].Lookup(uint32(0), &perCPU); err != nil {
		return 0, fmt.Errorf("read the number of lost samples: %w", err)
	}
	for _, count := range perCPU {
		total += count
	}
	return total, nil
}
