package e2e

import (
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
)

// The spec is the configuration of services and backends that the daemon stores on disk. Pins are the files in the BPF
// file system that keep the XDP program and its maps loaded while no daemon runs. "lbctl unload" removes them. Each
// flow hashes to a slot of its service's slot table, and the slot's owner is a backend. After its owner changes, a slot
// is adopting (it records its flows in flow entries), then holding (it uses those entries but adds none), and then
// settled.

func TestRestartsLoseNoPacket(t *testing.T) {
	t.Parallel()
	forEachXDPMode(t, func(t *testing.T, isGeneric bool) {
		env := newTestEnv(t, netlab.Config{Backends: 3, GenericXDP: isGeneric})
		conns := env.mustCreateAdoptingSlots()
		env.expectNoPacketLossDuring(env.mustOpenUDPFlow(netlab.IPv4), func() {
			for restart := range chooseSize(4, 10) {
				if restart%2 == 0 {
					env.mustStopDaemon()
				} else {
					env.daemon.Kill()
				}
				env.mustConnectAndClose(netlab.IPv4)
				env.mustStartDaemon()
			}
		})
		env.expectConnectionsAlive(conns)

		env.mustRun("backend", "drain", webService, env.getBackendIPv4(0))
		env.expectConnectionsAlive(conns)
		env.expectEvenDistribution(netlab.IPv4, env.Backends[1:])
	})
}

func TestSpecSurvivesUnload(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, l2IPv4, 3)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends, "--hash", "jump")
	env.mustRun("backend", "drain", webService, env.getBackendIPv4(0))
	env.mustRun("backend", "set", webService, env.getBackendIPv4(1), "--weight", 3)
	stateBefore := env.describeState()

	env.mustStopDaemon()
	if !env.hasXDPProgram(env.Balancer.Eth0) {
		t.Error("stopping the daemon detached its XDP program")
	}
	for range 2 {
		env.mustRun("unload")
		env.expectUnloaded()
	}

	env.mustStartDaemon()
	env.expectState(stateBefore)
	env.expectDistribution(netlab.IPv4, 400, map[string]int{env.Backends[1].Name: 3, env.Backends[2].Name: 1})
}

func TestAdoptionDeadlinesSurviveRestarts(t *testing.T) {
	t.Parallel()
	// The idle timeout is one hour at first, so that the slots stay adopting while the test checks that state's
	// deadline.
	f := newDrainFixture(t, "tcp", time.Hour)
	client := f.mustConnect(netlab.IPv4).LocalAddr()
	f.mustAddReplacementAndDrain()
	adoptingCount := f.getOnlyService().AdoptingSlots
	getTimeLeft := func() time.Duration {
		explanation := f.explainFlow(client)
		if explanation.SlotState != api.Adopting {
			t.Fatalf("slot state = %s, expected %s", explanation.SlotState, api.Adopting)
		}
		return time.Duration(explanation.AdoptingFor)
	}

	// The daemon stays down for longer than the deadline's resolution, which is one second.
	timeLeftBefore := getTimeLeft()
	const downtime = 2 * time.Second
	f.daemon.Kill()
	time.Sleep(downtime)
	f.mustStartDaemon()
	if timeLeft := getTimeLeft(); timeLeft > timeLeftBefore-downtime {
		t.Errorf("the adoption has %s left after the restart, expected at most %s", timeLeft, timeLeftBefore-downtime)
	}
	if actual := f.getOnlyService().AdoptingSlots; actual != adoptingCount {
		t.Errorf("%d slots are adopting after the restart, expected %d", actual, adoptingCount)
	}

	// Each daemon is meant to run for less than the idle timeout, so the slots leave the adopting state only if its
	// deadline survives each restart.
	f.mustRun("service", "set", webService, "--idle-timeout", shortIdleTimeout)
	waitUntilWithExtraTime(t, shortIdleTimeout, "the adoption to end", func() bool {
		f.daemon.Kill()
		time.Sleep(shortIdleTimeout / 4)
		f.mustStartDaemon()
		return f.getOnlyService().AdoptingSlots == 0
	})
}
