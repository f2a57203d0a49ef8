package e2e

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

// repeatDuring calls step on another goroutine for as long as action runs, at least once, with the given interval
// between calls. An error from step fails the test and ends the repetition.
func (env *testEnv) repeatDuring(interval time.Duration, step func() error, action func()) {
	env.t.Helper()
	ctx, cancel := context.WithCancel(env.t.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()
	background.Go(func() {
		for {
			if err := step(); err != nil {
				env.t.Errorf("background traffic: %v", err)
				return
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(interval):
			}
		}
	})
	action()
}

// keepAliveDuring makes a request on each of conns every 100 ms while action runs, so that none reaches an idle
// timeout. The caller must not use conns during action.
func (env *testEnv) keepAliveDuring(conns []*netlab.Conn, action func()) {
	env.t.Helper()
	env.repeatDuring(100*time.Millisecond, func() error { return checkConnections(conns) }, action)
}

// expectNoPacketLossDuring sends datagrams on flow, one after another, while action runs. No datagram is
// retransmitted, so the test fails if one is lost or reaches a different backend.
func (env *testEnv) expectNoPacketLossDuring(flow netlab.UDPFlow, action func()) {
	env.t.Helper()
	expectedBackend := env.mustQueryBackend(flow)
	sequence := 0
	sendNext := func() error {
		sequence++
		backend, err := flow.RoundTrip(fmt.Append(nil, sequence))
		if err != nil {
			return fmt.Errorf("datagram %d: %w", sequence, err)
		}
		if backend != expectedBackend {
			return fmt.Errorf("datagram %d reached %s, expected %s", sequence, backend, expectedBackend)
		}
		return nil
	}
	env.repeatDuring(0, sendNext, action)
}

// expectNoDisruptionDuring streams datagrams and opens new connections to the IPv4 VIP while action runs. The test
// fails if a datagram is lost or a connection breaks. The VIP needs both a TCP and a UDP service.
func (env *testEnv) expectNoDisruptionDuring(action func()) {
	env.t.Helper()
	// Each connection is checked and closed after queueLength newer connections have been opened.
	const queueLength = 100
	var queue []*netlab.Conn
	defer func() {
		for _, conn := range queue {
			conn.Close()
		}
	}()
	client := env.Client
	openNext := func() error {
		conn, err := client.Connect(netlab.VIP.ServerAddr(netlab.IPv4))
		if err != nil {
			return fmt.Errorf("open a connection: %w", err)
		}
		queue = append(queue, conn)
		if len(queue) <= queueLength {
			return nil
		}
		if err := checkConnections(queue[:1]); err != nil {
			return err
		}
		oldest := queue[0]
		queue = queue[1:]
		return oldest.Close()
	}
	env.repeatDuring(2*time.Millisecond, openNext, func() {
		env.expectNoPacketLossDuring(env.mustOpenUDPFlow(netlab.IPv4), action)
	})
	env.expectConnectionsAlive(queue)
}
