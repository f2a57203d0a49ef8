//go:build linux

// Package dataplanetest runs frames through the real XDP program in the real kernel, for tests and benchmarks. The
// program is not attached to any interface, so no frame is transmitted.
package dataplanetest

import (
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A Fixture is a data plane with a private pin directory. Its methods fail the test on any error.
type Fixture struct {
	*dataplane.Dataplane
	// Observations, which has the next hops, and HealthByBackend are the inputs of MustPlan. A backend that is absent
	// from Observations gets its [DefaultNextHop].
	Observations    plan.Observations
	HealthByBackend map[spec.Endpoint]plan.BackendHealth
	// Now is the program's time in seconds. It is maintained only after [Fixture.MakeDeterministic].
	Now int

	t       testing.TB
	options loader.Options
	output  []byte
	// flowUpdates is nil until HasPendingFlowUpdates needs it. It is never read.
	flowUpdates *ringbuf.Reader
	// wallTime is the simulated time that Maintain passes to the data plane. latestWallTime is its maximum so far.
	wallTime, latestWallTime time.Time
}

// New returns a fixture that is closed when the test ends. It skips the test if the process is not root.
func New(t testing.TB, maxFlows int) *Fixture {
	t.Helper()
	return newFixture(t, maxFlows, false)
}

// NewClustered is like [New], but for a node of a cluster.
func NewClustered(t testing.TB, maxFlows int) *Fixture {
	t.Helper()
	return newFixture(t, maxFlows, true)
}

func newFixture(t testing.TB, maxFlows int, clustered bool) *Fixture {
	t.Helper()
	f := &Fixture{
		Observations:    plan.NewObservations(),
		HealthByBackend: map[spec.Endpoint]plan.BackendHealth{},
		t:               t,
		output:          make([]byte, 1<<17),
		options: loader.Options{
			PinDir:     testutil.NewBPFFS(t),
			MaxFlows:   maxFlows,
			Clustered:  clustered,
			Interfaces: []xdp.Interface{{Name: "test0", Index: InterfaceIndex}},
		},
	}
	f.Must(f.open())
	t.Cleanup(f.closeHandles)
	f.AllowSweep()
	f.Loader.SetMACs([][6]byte{BalancerMAC})
	f.Loader.SetMTUs(map[int]int{InterfaceIndex: LinkMTU})
	// These are the unprivileged ports outside Linux's default ephemeral range.
	f.Conntrack.SetSNATPorts(slices.Concat(PortRange(1024, 31744), PortRange(61000, 4536)))
	return f
}

func (f *Fixture) open() error {
	opened, err := dataplane.Open(f.options)
	if err == nil {
		f.Dataplane = opened
	}
	return err
}

func (f *Fixture) closeHandles() {
	if f.flowUpdates != nil {
		f.flowUpdates.Close()
		f.flowUpdates = nil
	}
	f.Close()
}

// Must fails the test if err is not nil.
func (f *Fixture) Must(err error) {
	if err != nil {
		f.t.Helper()
		f.t.Fatal(err)
	}
}

// PinDir returns the fixture's pin directory.
func (f *Fixture) PinDir() string { return f.options.PinDir }

// Reopen closes the data plane and opens it again with maxFlows, as a restart of the daemon does before it attaches
// the program. Only the pinned state survives.
func (f *Fixture) Reopen(maxFlows int) error {
	f.closeHandles()
	f.options.MaxFlows = maxFlows
	return f.open()
}

// Restart reopens the data plane with the same options.
func (f *Fixture) Restart() {
	f.t.Helper()
	f.Must(f.Reopen(f.options.MaxFlows))
}

// Resize reopens the data plane with a different maxFlows.
func (f *Fixture) Resize(maxFlows int) {
	f.t.Helper()
	f.Must(f.Reopen(maxFlows))
}

// MustPlan validates service and returns its plan:
// the state to install, including the backend of each slot (hash bucket).
func (f *Fixture) MustPlan(service spec.Service) plan.Service {
	f.t.Helper()
	for _, backend := range service.Backends {
		if _, isKnown := f.Observations.NextHops[backend.Address.Addr]; !isKnown {
			f.Observations.NextHops[backend.Address.Addr] = DefaultNextHop(backend.Address.Addr)
		}
	}
	f.Must(service.Validate())
	planned, err := plan.BuildServicePlan(service, f.Observations, f.HealthByBackend).WithTable()
	f.Must(err)
	return planned
}

// MustInstall plans and installs service, and returns the plan.
func (f *Fixture) MustInstall(service spec.Service) plan.Service {
	f.t.Helper()
	planned := f.MustPlan(service)
	f.Must(f.Services.Install(planned))
	return planned
}

// RunFrame runs frame through the program. The returned frame is valid until the next call.
func (f *Fixture) RunFrame(frame []byte) (xdp.Verdict, []byte) {
	run := ebpf.RunOptions{Data: frame, DataOut: f.output}
	verdict, err := f.Loader.Program().Run(&run)
	f.Must(err)
	return xdp.Verdict(verdict), run.DataOut
}

// SendPacket sends a packet of flow and returns the IPv4 backend that it is forwarded to. The address is invalid if
// the packet is not forwarded.
func (f *Fixture) SendPacket(flow Flow, flags TCPFlags) netip.Addr {
	return DecodeBackend(f.RunFrame(flow.BuildFrame(flags, 0)))
}

// RunConcurrently runs a subtest for each of cases at the same time, regardless of the number of CPUs. It suits tests
// that spend most of their time waiting for RCU grace periods.
func RunConcurrently[T any](t *testing.T, cases map[string]T, run func(*testing.T, T)) {
	var group sync.WaitGroup
	for name, testCase := range cases {
		group.Go(func() { t.Run(name, func(t *testing.T) { run(t, testCase) }) })
	}
	group.Wait()
}
