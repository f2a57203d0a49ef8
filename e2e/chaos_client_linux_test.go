package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
)

// The chaos test (chaos_linux_test.go) applies random changes and faults to a balancer while clients hold connections
// through it.

const chaosTimeLayout = "15:04:05.000"

var errConnectionBroke = errors.New("connection broke")

// A clientPool runs clients that each keep one connection open. It records the first connection failure that was not
// caused by removing or killing that connection's backend.
type clientPool struct {
	host *netlab.Node
	// maxIdleTime is the longest pause between two requests on a connection.
	maxIdleTime time.Duration

	// lifetimes holds the current lifetime of each backend. The map is replaced, and never modified.
	lifetimes atomic.Pointer[map[backendKey]*backendLifetime]
	// faultSequence is incremented before a backend is killed or removed, and again when the balancer has stopped
	// sending new connections to that backend. It is odd while new connections may fail.
	faultSequence atomic.Int64
	// dialSemaphore limits concurrent handshakes, so that no server's listen queue overflows.
	dialSemaphore chan struct{}
	firstFailure  atomic.Pointer[error]

	cancel      context.CancelFunc
	clientGroup sync.WaitGroup

	// openCount is the number of connections that are open. openedTotal and requestTotal are cumulative.
	openCount, openedTotal, requestTotal atomic.Int64
	// endedWithBackendCount counts the connections whose backend was killed or removed. failedDuringFaultCount counts
	// the new connections that failed while such a kill or removal was in progress.
	endedWithBackendCount, failedDuringFaultCount atomic.Int64
}

func newClientPool(host *netlab.Node, maxIdleTime time.Duration) *clientPool {
	pool := &clientPool{host: host, maxIdleTime: maxIdleTime, dialSemaphore: make(chan struct{}, 64)}
	pool.lifetimes.Store(&map[backendKey]*backendLifetime{})
	return pool
}

// A clientProfile describes how a client uses its connections.
type clientProfile struct {
	// Each pause between requests is random, from a third of maxPause to maxPause.
	maxPause time.Duration
	// requestLimit is the number of requests after which the client reconnects, or 0 for no limit.
	requestLimit int
}

// getProfile makes one client in ten active, one in ten short-lived, and the rest mostly idle.
func (p *clientPool) getProfile(clientIndex int) clientProfile {
	switch clientIndex % 10 {
	case 0:
		return clientProfile{maxPause: time.Second}
	case 1:
		return clientProfile{maxPause: p.maxIdleTime / 4, requestLimit: 2}
	}
	return clientProfile{maxPause: p.maxIdleTime}
}

// start runs clientCount clients, divided among chaosServices, until ctx is canceled or stop is called.
func (p *clientPool) start(ctx context.Context, clientCount int, seed uint64) {
	ctx, p.cancel = context.WithCancel(ctx)
	for clientIndex := range clientCount {
		random := rand.New(rand.NewPCG(seed, uint64(clientIndex)))
		serviceIndex := clientIndex / 10 % len(chaosServices)
		p.clientGroup.Go(func() {
			for ctx.Err() == nil {
				if err := p.runConnection(ctx, serviceIndex, p.getProfile(clientIndex), random); err != nil {
					timestamp := time.Now().Format(chaosTimeLayout)
					err = fmt.Errorf("%s, service %s: %w", timestamp, chaosServices[serviceIndex].name, err)
					p.firstFailure.CompareAndSwap(nil, &err)
					return
				}
			}
		})
	}
}

func (p *clientPool) hasFailed() bool { return p.firstFailure.Load() != nil }

// stop makes a final request on every connection, ends the clients, and returns the first failure.
func (p *clientPool) stop() error {
	p.cancel()
	p.clientGroup.Wait()
	if p.hasFailed() {
		return *p.firstFailure.Load()
	}
	return nil
}

// openConnection returns a new connection and the lifetime of its backend. If a concurrent backend fault affects
// the attempt, it returns neither a connection nor an error.
func (p *clientPool) openConnection(serviceIndex int) (*netlab.Conn, *backendLifetime, error) {
	p.dialSemaphore <- struct{}{}
	defer func() { <-p.dialSemaphore }()
	sequenceBefore := p.faultSequence.Load()
	// The map is read before the handshake. A lifetime that starts later may belong to a restarted or re-added backend,
	// which is not required to keep this connection.
	lifetimes := *p.lifetimes.Load()
	conn, err := p.host.Connect(chaosServices[serviceIndex].getAddress())
	if err != nil {
		if sequenceBefore%2 == 0 && sequenceBefore == p.faultSequence.Load() {
			return nil, nil, fmt.Errorf("open a connection: %w", err)
		}
		p.failedDuringFaultCount.Add(1)
		return nil, nil, nil
	}
	lifetime := lifetimes[backendKey{serviceIndex, conn.Backend}]
	if lifetime == nil {
		return nil, nil, conn.Close()
	}
	return conn, lifetime, nil
}

// runConnection opens a connection and makes requests on it, until the profile's request limit, the end of the
// backend's lifetime, or the cancellation of ctx.
func (p *clientPool) runConnection(
	ctx context.Context, serviceIndex int, profile clientProfile, random *rand.Rand,
) error {
	conn, lifetime, err := p.openConnection(serviceIndex)
	if conn == nil {
		return err
	}
	defer conn.Close()
	// Without this, a request to a killed host would block until its timeout.
	cancelClose := context.AfterFunc(lifetime.ctx, func() { conn.Close() })
	defer cancelClose()
	p.openedTotal.Add(1)
	p.openCount.Add(1)
	defer p.openCount.Add(-1)

	openTime := time.Now()
	previousRequestTime := openTime
	for requestNumber := 1; ; requestNumber++ {
		select {
		case <-time.After(profile.maxPause/3 + time.Duration(random.Int64N(int64(profile.maxPause)*2/3))):
		case <-lifetime.ctx.Done():
		case <-ctx.Done():
			// The jitter spreads the clients' final requests over one second.
			time.Sleep(time.Duration(random.Int64N(int64(time.Second))))
		}
		isLastRequest := ctx.Err() != nil || requestNumber == profile.requestLimit
		requestTime := time.Now()
		if err := conn.CheckBackend(); err != nil {
			if lifetime.isEnding.Load() {
				p.endedWithBackendCount.Add(1)
				return nil
			}
			return fmt.Errorf("%w (backend %s, age %s, idle for %s): %w",
				errConnectionBroke, conn.Backend, time.Since(openTime), requestTime.Sub(previousRequestTime), err)
		}
		p.requestTotal.Add(1)
		if isLastRequest {
			return nil
		}
		previousRequestTime = requestTime
	}
}
