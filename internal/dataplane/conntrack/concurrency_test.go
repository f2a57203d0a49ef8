//go:build linux

package conntrack_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of owner the slot is
// unsettled: first adopting, while its flows get entries in the flow table, and then holding, while those entries
// are still needed.

const (
	// senderCount is the number of goroutines that send packets at the same time.
	senderCount = 2
	// flowsPerSender is the size of each sender's range of flow indexes, so that the ranges do not overlap.
	flowsPerSender = 1 << 30
)

// A backgroundSender runs a client pool on its own goroutine until the test ends or a connection breaks.
type backgroundSender struct {
	clients *dataplanetest.ClientPool
	// roundDone is signaled after each round, and is closed when the goroutine exits.
	roundDone chan struct{}
}

func startBackgroundSender(t *testing.T, f *dataplanetest.Fixture, clients *dataplanetest.ClientPool) backgroundSender {
	sender := backgroundSender{clients: clients, roundDone: make(chan struct{}, 1)}
	program := f.Loader.Program()
	var goroutine sync.WaitGroup
	t.Cleanup(goroutine.Wait)
	goroutine.Go(func() {
		defer close(sender.roundDone)
		for t.Context().Err() == nil {
			if err := clients.SendRound(program); err != nil {
				t.Error(err)
				return
			}
			select {
			case sender.roundDone <- struct{}{}:
			default:
			}
		}
	})
	return sender
}

// waitForFullRound returns once every connection has sent a packet since the call, or the sender has exited.
func (s backgroundSender) waitForFullRound() {
	target := s.clients.RoundCount.Load() + 2 // The current round may be nearly complete.
	for range s.roundDone {
		if s.clients.RoundCount.Load() >= target {
			return
		}
	}
}

// Two CPUs insert entries into the same few buckets while the control plane changes owners and sweeps.
func TestConnectionsSurviveConcurrentPacketsAndChanges(t *testing.T) {
	if runtime.NumCPU() < senderCount {
		t.Log("with one CPU, packets race only with the control plane")
	}
	t.Run("full table", func(t *testing.T) { runConcurrentChanges(t, 30, true) })
	t.Run("ample table", func(t *testing.T) { runConcurrentChanges(t, dataplanetest.AmpleMaxFlows, false) })
}

func runConcurrentChanges(t *testing.T, maxFlows int, expectFullTable bool) {
	f := dataplanetest.NewDeterministic(t, maxFlows, 1)
	service := dataplanetest.NewService(t, dataplanetest.TCPAddress, dataplanetest.AddressRange("192.0.2.1", 6)...)
	service.Slots = 251
	service.IdleTimeout = dataplanetest.Seconds(25)
	f.MustInstall(service)
	var senders []backgroundSender
	for i := range senderCount {
		clients := dataplanetest.NewClientPool(service.Address, 40, i*flowsPerSender)
		senders = append(senders, startBackgroundSender(t, f, clients))
	}

	random := rand.New(rand.NewPCG(1, 2))
	holdingSlotCount := 0
	for step := 0; step < 80 && !t.Failed(); step++ {
		if step%4 == 0 {
			service.Backends[random.IntN(len(service.Backends))].Weight = 1 + random.IntN(9)
			service.Tracking = []spec.Tracking{spec.OnDemand, spec.Always}[random.IntN(2)]
			f.MustInstall(service)
		}
		// Every connection must send in every step, or it would exceed the idle timeout.
		for _, sender := range senders {
			sender.waitForFullRound()
		}
		f.AdvanceClock(10)
		f.RunMaintenance()
		holdingSlotCount += f.ReadState(service.Address).Holding
	}
	counters := f.ReadTrackingCounters(service.Address)
	t.Logf("%d holding slots, counters %+v", holdingSlotCount, counters)
	if holdingSlotCount == 0 || counters.FlowsRecorded == 0 || expectFullTable && counters.PacketsUnrecorded == 0 {
		t.Error("the test did not reach holding slots, recorded flows, or the full table that it requires")
	}
}

// A spinBarrier releases senderCount goroutines at almost the same instant, which a channel would not.
type spinBarrier struct{ arrivalCount atomic.Int64 }

// wait returns true once all goroutines have called it, or false if ctx has ended.
func (b *spinBarrier) wait(ctx context.Context) bool {
	target := (b.arrivalCount.Add(1) + senderCount - 1) / senderCount * senderCount
	for b.arrivalCount.Load() < target && ctx.Err() == nil {
		runtime.Gosched()
	}
	return ctx.Err() == nil
}

// Two CPUs repeatedly insert into the same empty bucket at the same instant. If both claim one entry, the CPU whose
// compare-and-swap fails must detect the failure, or its connection would change its backend.
func TestConcurrentInsertionsLoseNoEntry(t *testing.T) {
	s := newOneBucketScenario(t, dataplanetest.TCPAddress)
	s.Service.IdleTimeout = dataplanetest.Seconds(1)
	s.MustOpen(backendA)
	s.SetOwner(backendB)
	program := s.Loader.Program()

	duration := time.Second
	if testutil.IsLongRun() {
		duration = 5 * time.Second
	}
	ctx, cancel := context.WithTimeout(t.Context(), duration)
	defer cancel()
	var barrier spinBarrier
	var senders sync.WaitGroup
	for i := range senderCount {
		clients := dataplanetest.NewClientPool(s.Service.Address, 4, (1+i)*flowsPerSender)
		senders.Go(func() {
			defer cancel()
			for barrier.wait(ctx) {
				clients.AbandonConnections()
				if err := clients.SendRound(program); err != nil {
					t.Error(err)
					return
				}
				if barrier.wait(ctx) && i == 0 {
					s.AdvanceClock(2) // This expires every entry.
				}
			}
		})
	}
	senders.Wait()
	counters := s.ReadTrackingCounters(s.Service.Address)
	t.Logf("%d insertions succeeded and %d failed", counters.FlowsRecorded, counters.PacketsUnrecorded)
}
