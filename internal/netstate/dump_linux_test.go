package netstate

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestRetryDump(t *testing.T) {
	for _, test := range []struct {
		name             string
		interruptedCount int
		finalErr         error
		expectedCalls    int
		expectedErr      error
	}{
		{"no interruption", 0, nil, 1, nil},
		{"last attempt succeeds", maxDumpAttempts - 1, nil, maxDumpAttempts, nil},
		{"every attempt is interrupted", maxDumpAttempts, nil, maxDumpAttempts, netlink.ErrDumpInterrupted},
		{"other errors are not retried", 1, unix.EPERM, 2, unix.EPERM},
	} {
		callCount := 0
		lastCall, err := RetryDump(func() (int, error) {
			callCount++
			if callCount <= test.interruptedCount {
				return callCount, netlink.ErrDumpInterrupted
			}
			return callCount, test.finalErr
		})
		if callCount != test.expectedCalls || !errors.Is(err, test.expectedErr) || err == nil && lastCall != callCount {
			t.Errorf("%s: %d calls returned (%d, %v), expected %d calls and error %v",
				test.name, callCount, lastCall, err, test.expectedCalls, test.expectedErr)
		}
	}
}

func TestResolverStartsDuringAddressChurn(t *testing.T) {
	const (
		addressCount   = 2000
		changeInterval = 20 * time.Millisecond
		// Both minimums must be reached, so that dumps overlap changes at any machine speed.
		minStartCount  = 20
		minChangeCount = 40
	)
	t.Parallel()
	host := testutil.NewHost(t)
	loopback := netlab.Interface{Host: host, Name: "lo"}
	addr := netip.MustParseAddr("10.0.0.1")
	for range addressCount {
		testutil.Must(t, loopback.AddAddress(netip.PrefixFrom(addr, 32)))
		addr = addr.Next()
	}
	link, err := loopback.Link()
	testutil.Must(t, err)
	changingAddr, err := netlink.ParseAddr("10.1.0.1/32")
	testutil.Must(t, err)

	changes := []func(netlink.Link, *netlink.Addr) error{host.Netlink.AddrAdd, host.Netlink.AddrDel}
	var changeCount atomic.Int32
	var churn sync.WaitGroup
	t.Cleanup(churn.Wait)
	churn.Go(func() {
		for t.Context().Err() == nil {
			for _, change := range changes {
				if err := change(link, changingAddr); err != nil {
					t.Errorf("add or delete %s: %v", changingAddr, err)
				}
				changeCount.Add(1)
				sleepContext(t.Context(), changeInterval)
			}
		}
	})

	for start := 1; start <= minStartCount || changeCount.Load() < minChangeCount; start++ {
		ctx, cancel := context.WithCancel(t.Context())
		err := host.RunInNamespace(func() error {
			_, err := StartResolver(ctx, nil)
			return err
		})
		cancel()
		if err != nil {
			t.Errorf("start %d: %v", start, err)
		}
	}
}
