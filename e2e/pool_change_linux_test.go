package e2e

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// Each flow hashes to a slot of its service's slot table, and the slot's owner is a backend. A forwardingPath, such as
// l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

// A poolChangeFixture applies random backend changes to webService while it holds connections open.
type poolChangeFixture struct {
	*testEnv
	path   forwardingPath
	random *rand.Rand
	// members is the expected state of the service's backends.
	members []*poolMember
	// activeConns make a request during every backend change, and idleConns send nothing until the end of the test.
	activeConns, idleConns []*netlab.Conn
}

type poolMember struct {
	*netlab.Node
	weight    int
	isDrained bool
}

// newPoolChangeFixture adds webService with four of ten backends, and opens connectionCount connections to it.
func newPoolChangeFixture(t *testing.T, path forwardingPath, connectionCount int, flags ...any) *poolChangeFixture {
	t.Helper()
	const initialBackendCount, backendCount = 4, 10
	// Both ends of each connection are in this process, and each change opens ten more connections.
	reserveFileDescriptors(t, 2*connectionCount+1000)
	f := &poolChangeFixture{
		testEnv: newEnvForPath(t, path, backendCount),
		path:    path,
		random:  rand.New(rand.NewPCG(1, uint64(path.vipFamily))),
	}
	f.mustAddWebService(path, "tcp", f.Backends[:initialBackendCount], flags...)
	for _, backend := range f.Backends[:initialBackendCount] {
		f.members = append(f.members, &poolMember{Node: backend, weight: 1})
	}
	f.mustHoldConnections(connectionCount)
	return f
}

// getActiveWeights returns the weight, by name, of each backend that should receive new connections.
func (f *poolChangeFixture) getActiveWeights() map[string]int {
	weights := map[string]int{}
	for _, member := range f.members {
		if !member.isDrained {
			weights[member.Name] = member.weight
		}
	}
	return weights
}

// mustHoldConnections opens count connections, and adds half to activeConns and half to idleConns.
func (f *poolChangeFixture) mustHoldConnections(count int) {
	f.t.Helper()
	conns := f.mustOpenConnections(f.path.vipFamily, count)
	weights := f.getActiveWeights()
	for _, conn := range conns {
		if weights[conn.Backend] == 0 {
			f.t.Fatalf("a new connection reached %s, expected a backend with a weight in %v", conn.Backend, weights)
		}
	}
	f.activeConns = append(f.activeConns, conns[:count/2]...)
	f.idleConns = append(f.idleConns, conns[count/2:]...)
}

func (f *poolChangeFixture) listHeldConnections() []*netlab.Conn {
	return slices.Concat(f.activeConns, f.idleConns)
}

// pickRandomChange applies a random change to f.members, and returns the command that makes the same change. activated
// is the backend that the command adds or enables, or nil.
func (f *poolChangeFixture) pickRandomChange() (args []any, activated *poolMember) {
	const maxWeight = 5
	for {
		member := f.members[f.random.IntN(len(f.members))]
		verb := pickRandom(f.random, "add", "drain", "enable", "set")
		switch {
		case verb == "add" && len(f.members) < len(f.Backends):
			member = &poolMember{Node: f.Backends[len(f.members)], weight: 1}
			f.members = append(f.members, member)
			return f.getBackendArgs(verb, member), member
		case verb == "drain" && !member.isDrained && len(f.getActiveWeights()) > 1:
			member.isDrained = true
			return f.getBackendArgs(verb, member), nil
		case verb == "enable" && member.isDrained:
			member.isDrained = false
			return f.getBackendArgs(verb, member), member
		case verb == "set":
			// The new weight always differs from the old one.
			member.weight = 1 + (member.weight+f.random.IntN(maxWeight-1))%maxWeight
			return append(f.getBackendArgs(verb, member), "--weight", member.weight), nil
		}
	}
}

func pickRandom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (f *poolChangeFixture) getBackendArgs(verb string, member *poolMember) []any {
	return []any{"backend", verb, webService, member.Addr[f.path.backendFamily]}
}

// mustRunUnderLoad runs an lbctl command while every active connection makes a request. It then opens more
// connections, which use the changed slot table.
func (f *poolChangeFixture) mustRunUnderLoad(args ...any) {
	f.t.Helper()
	loadErr := make(chan error, 1)
	go func() { loadErr <- checkConnections(f.activeConns) }()
	f.mustRun(args...)
	if err := <-loadErr; err != nil {
		f.t.Fatalf("during lbctl %v: %v", args, err)
	}
	f.mustHoldConnections(10)
}

func (f *poolChangeFixture) mustMakeRandomChanges(count int) {
	f.t.Helper()
	for range count {
		args, activated := f.pickRandomChange()
		f.mustRunUnderLoad(args...)
		if activated != nil {
			f.expectReceivesConnections(activated)
		}
	}
}

func (f *poolChangeFixture) expectReceivesConnections(member *poolMember) {
	f.t.Helper()
	// The smallest possible share of the slots is 1/46, which 2,000 attempts miss with a probability of 10^-19.
	const maxAttempts = 2000
	for range maxAttempts {
		if f.mustConnectAndClose(f.path.vipFamily) == member.Name {
			return
		}
	}
	f.t.Fatalf("none of %d new connections reached %s", maxAttempts, member.Name)
}

// expectRemovalBreaksOnlyItsConnections removes the backend of the oldest connection.
func (f *poolChangeFixture) expectRemovalBreaksOnlyItsConnections() {
	f.t.Helper()
	removed := f.getBackendByName(f.activeConns[0].Backend)
	f.mustRun("backend", "remove", webService, removed.Addr[f.path.backendFamily])
	conns := f.listHeldConnections()
	testutil.Must(f.t, forEachIndexConcurrently(len(conns), func(i int) error {
		isBroken := conns[i].CheckBackend() != nil
		if isBroken != (conns[i].Backend == removed.Name) {
			return fmt.Errorf("after removing %s, a connection to %s is broken: %t",
				removed.Name, conns[i].Backend, isBroken)
		}
		return nil
	}))
}

func expectConnectionsSurviveRandomChanges(t *testing.T, path forwardingPath, serviceFlags ...any) {
	f := newPoolChangeFixture(t, path, chooseSize(300, 2000), serviceFlags...)
	for range chooseSize(2, 5) {
		f.mustMakeRandomChanges(10)
		f.expectDistribution(path.vipFamily, chooseSize(500, 1000), f.getActiveWeights())
	}
	f.expectConnectionsAlive(f.listHeldConnections())
	f.expectRemovalBreaksOnlyItsConnections()
}

func TestConnectionsSurviveRandomChanges(t *testing.T) {
	t.Parallel()
	forEachPath(t, sameFamilyDSRPaths, func(t *testing.T, path forwardingPath) {
		expectConnectionsSurviveRandomChanges(t, path)
	})
}

func TestConnectionsSurviveRandomChangesWithJumpHash(t *testing.T) {
	t.Parallel()
	expectConnectionsSurviveRandomChanges(t, l2IPv4, "--hash", "jump")
}

// This negative control shows that the other tests in this file can detect a broken connection.
func TestConnectionsBreakWithoutTracking(t *testing.T) {
	t.Parallel()
	f := newPoolChangeFixture(t, l2IPv4, 500, "--tracking", "none")
	for range 10 {
		args, _ := f.pickRandomChange()
		f.mustRun(args...)
	}
	if checkConnections(f.listHeldConnections()) == nil {
		t.Error("every connection survived, expected some to break")
	}
}

func TestConnectionsSurviveHashChange(t *testing.T) {
	t.Parallel()
	f := newPoolChangeFixture(t, l2IPv4, 500)
	for _, hash := range []string{"jump", "ring", "rendezvous", "maglev"} {
		fingerprintBefore := f.getOnlyService().Fingerprint
		f.mustRunUnderLoad("service", "set", webService, "--hash", hash)
		if f.getOnlyService().Fingerprint == fingerprintBefore {
			t.Errorf("--hash %s did not change the slot table", hash)
		}
		f.mustHoldConnections(100)
		f.mustMakeRandomChanges(2)
	}
	f.expectConnectionsAlive(f.listHeldConnections())
}

func TestConnectionsSurviveTrackingChange(t *testing.T) {
	t.Parallel()
	f := newPoolChangeFixture(t, l2IPv6, 500)
	for _, tracking := range []string{"always", "on-demand", "always", "on-demand"} {
		f.mustRunUnderLoad("service", "set", webService, "--tracking", tracking)
		f.mustHoldConnections(100)
		f.mustMakeRandomChanges(3)
	}
	f.expectConnectionsAlive(f.listHeldConnections())
}

func TestDownloadSurvivesDrain(t *testing.T) {
	t.Parallel()
	const bytesPerStep = 2000
	stepCount := chooseSize(1000, 10_000)
	for verb, flags := range map[string][]any{"drain": nil, "set": {"--weight", 0}} {
		t.Run(verb, func(t *testing.T) {
			t.Parallel()
			env := newEnvForPath(t, l2IPv4, 3)
			env.mustAddWebService(l2IPv4, "tcp", env.Backends[:1])
			conn := env.mustConnect(netlab.IPv4)
			env.mustRun("backend", "add", webService, env.getBackendIPv4(1), env.getBackendIPv4(2))

			// The pipe paces the download: each step reads a part of it, and then opens one new connection.
			reader, writer := io.Pipe()
			defer reader.Close()
			go func() { writer.CloseWithError(conn.Download(int64(stepCount*bytesPerStep), writer)) }()
			for step := range stepCount {
				if _, err := io.CopyN(io.Discard, reader, bytesPerStep); err != nil {
					t.Fatalf("the download broke at step %d: %v", step, err)
				}
				if step == 0 {
					env.mustRun(append([]any{"backend", verb, webService, env.getBackendIPv4(0)}, flags...)...)
				}
				if env.mustConnectAndClose(netlab.IPv4) == conn.Backend {
					t.Fatalf("the new connection of step %d reached the drained backend %s", step, conn.Backend)
				}
			}
			_, err := io.Copy(io.Discard, reader)
			testutil.Must(t, err)
			env.expectConnectionsAlive([]*netlab.Conn{conn})
		})
	}
}

// mustOpenTrackedUDPFlows opens count UDP flows to the VIP, and records the backend of each in backendByFlow.
func (env *testEnv) mustOpenTrackedUDPFlows(family netlab.Family, count int, backendByFlow map[netlab.UDPFlow]string) {
	env.t.Helper()
	for range count {
		flow := env.mustOpenUDPFlow(family)
		// The entry of a flow with only one datagram expires after 10 s, so each flow sends two.
		env.mustQueryBackend(flow)
		backendByFlow[flow] = env.mustQueryBackend(flow)
	}
}

// expectUDPFlowsUnmoved expects each flow to reach its recorded backend, except that the flows of removedBackend must
// reach another backend. removedBackend is "" if no backend was removed.
func (env *testEnv) expectUDPFlowsUnmoved(backendByFlow map[netlab.UDPFlow]string, removedBackend string) {
	env.t.Helper()
	for flow, original := range backendByFlow {
		actual := env.mustQueryBackend(flow)
		if hasMoved := actual != original; hasMoved != (original == removedBackend) {
			env.t.Fatalf("a UDP flow of %s reaches %s (removed backend: %q)", original, actual, removedBackend)
		}
	}
}

func TestUDPFlowsMoveOnlyWhenTheirBackendIsRemoved(t *testing.T) {
	t.Parallel()
	forEachPath(t, sameFamilyDSRPaths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 3)
		env.mustAddWebService(path, "udp", env.Backends[:2])
		backendByFlow := map[netlab.UDPFlow]string{}
		env.mustOpenTrackedUDPFlows(path.vipFamily, 100, backendByFlow)
		env.mustRun("backend", "add", webService, env.Backends[2].Addr[path.backendFamily])
		env.expectUDPFlowsUnmoved(backendByFlow, "")

		env.mustOpenTrackedUDPFlows(path.vipFamily, 100, backendByFlow)
		backendNames := slices.Compact(slices.Sorted(maps.Values(backendByFlow)))
		if len(backendNames) != len(env.Backends) {
			t.Errorf("the flows reached %v, expected every backend", backendNames)
		}
		env.mustRun("backend", "remove", webService, env.Backends[0].Addr[path.backendFamily])
		env.expectUDPFlowsUnmoved(backendByFlow, env.Backends[0].Name)
	})
}

// A slot whose owner changes is adopting for one idle timeout, then holding while it has live flow entries for
// another backend, and then settled.
func TestSlotsSettleAfterIdleTimeout(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, l2IPv4, 2)
	// The idle timeout is one hour at first, so that no slot can leave the adopting state before those slots are
	// counted.
	env.mustAddWebService(l2IPv4, "tcp", env.Backends[:1], "--idle-timeout", time.Hour)
	conns := env.mustOpenConnections(netlab.IPv4, 40)
	movedCount := env.mustRunJSON[api.Result]("backend", "add", webService, env.getBackendIPv4(1)).SlotsMoved
	if actual := env.getOnlyService().AdoptingSlots; actual != movedCount {
		t.Errorf("%d slots are adopting, expected the %d that moved", actual, movedCount)
	}

	env.mustRun("service", "set", webService, "--idle-timeout", shortIdleTimeout)
	env.keepAliveDuring(conns, func() {
		waitUntilWithExtraTime(t, shortIdleTimeout, "the slots without connections to settle", func() bool {
			service := env.getOnlyService()
			return service.AdoptingSlots == 0 && service.HoldingSlots <= len(conns)
		})
		if env.getOnlyService().HoldingSlots == 0 {
			t.Error("no slot is holding, expected those of the active connections")
		}
	})
	env.expectConnectionsAlive(conns)
	waitUntilWithExtraTime(t, shortIdleTimeout, "every slot to settle", func() bool {
		return env.getOnlyService().HoldingSlots == 0
	})

	recordedBefore := env.getOnlyService().FlowsRecorded
	env.expectEvenDistribution(netlab.IPv4, env.Backends)
	if recorded := env.getOnlyService().FlowsRecorded - recordedBefore; recorded != 0 {
		t.Errorf("settled slots recorded %d flows, expected 0", recorded)
	}
}
