package e2e

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// mustWriteLongestDenyList writes a file with the maximum number of random IPv4 prefixes, and returns its path.
func mustWriteLongestDenyList(b *testing.B, seed uint64) string {
	random := rand.New(rand.NewPCG(1, seed))
	var list []byte
	for range spec.MaxPrefixes {
		var addr [4]byte
		binary.BigEndian.PutUint32(addr[:], random.Uint32())
		list = fmt.Appendln(list, netip.PrefixFrom(netip.AddrFrom4(addr), 24+random.IntN(9)))
	}
	return mustWriteTempFile(b, "deny.txt", string(list))
}

// BenchmarkLongList measures commands, from their start until the change is stored and installed, on a service without
// a deny list and on a service with the longest possible list.
func BenchmarkLongList(b *testing.B) {
	env := newTestEnv(b, netlab.Config{Backends: 1}, defaultMaxFlowsFlags...)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends, "--health", "tcp")
	measure := func(name string, getArgs func(iteration int) []any) {
		b.Run(name, func(b *testing.B) {
			daemonTimeBefore := env.withTest(b).getDaemonCPUTime()
			var commandTime time.Duration
			for iteration := 0; b.Loop(); iteration++ {
				cpuTime, err := env.runAndGetCPUTime(getArgs(iteration)...)
				testutil.Must(b, err)
				commandTime += cpuTime
			}
			daemonTime := env.withTest(b).getDaemonCPUTime() - daemonTimeBefore
			b.ReportMetric(toMilliseconds(commandTime+daemonTime)/float64(b.N), "cpu-ms/op")
		})
	}
	weight := 1
	measureOtherCommands := func(suffix string) {
		measure("backend-set/"+suffix, func(int) []any {
			weight++
			return []any{"backend", "set", webService, env.getBackendIPv4(0), "--weight", weight}
		})
		measure("status/"+suffix, func(int) []any { return []any{"status"} })
	}

	measureOtherCommands("no-list")
	lists := []string{mustWriteLongestDenyList(b, 0), mustWriteLongestDenyList(b, 1)}
	measure("replace", func(iteration int) []any {
		return []any{"service", "set", webService, "--deny", "@" + lists[iteration%2]}
	})
	measureOtherCommands("long-list")
}
