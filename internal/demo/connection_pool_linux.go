package demo

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
)

// requestInterval is the time between the requests of a connection that is not idle.
const requestInterval = 500 * time.Millisecond

// A connectionPool keeps connections open until finish is called or its context ends. Half of the connections are busy,
// which means that they send a request every requestInterval, and the others are idle.
type connectionPool struct {
	ctx             context.Context
	connectionCount int
	// finishing is closed to make each connection send its last request.
	finishing  chan struct{}
	goroutines sync.WaitGroup

	// requestCount counts the periodic requests that were answered, and brokenCount the connections that failed.
	requestCount, brokenCount atomic.Int64
}

func newConnectionPool(ctx context.Context) *connectionPool {
	return &connectionPool{ctx: ctx, finishing: make(chan struct{})}
}

// add keeps conn open in a new goroutine, which also closes it.
func (p *connectionPool) add(conn *netlab.Conn) {
	p.connectionCount++
	isBusy := p.connectionCount%2 == 0
	p.goroutines.Go(func() {
		defer conn.Close()
		// Closing the connection interrupts a request that is in progress when the context ends.
		unregister := context.AfterFunc(p.ctx, func() { conn.Close() })
		defer unregister()
		if err := p.runConnection(conn, isBusy); err != nil {
			p.brokenCount.Add(1)
		}
	})
}

// runConnection returns nil if conn's backend answered every request, including a last one when the pool finishes.
func (p *connectionPool) runConnection(conn *netlab.Conn, isBusy bool) error {
	var ticks <-chan time.Time
	if isBusy {
		ticks = time.Tick(requestInterval)
	}
	for {
		select {
		case <-p.ctx.Done():
			return p.ctx.Err()
		case <-p.finishing:
			return conn.CheckBackend()
		case <-ticks:
		}
		if err := conn.CheckBackend(); err != nil {
			return err
		}
		p.requestCount.Add(1)
	}
}

// finish checks and closes every connection, and writes the totals to report.
func (p *connectionPool) finish(report *Report) {
	close(p.finishing)
	p.goroutines.Wait()
	report.Held = p.connectionCount
	report.Requests = int(p.requestCount.Load())
	report.Broken = int(p.brokenCount.Load())
}
