//go:build linux

package store_test

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/store"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A commit of several services first writes them all to one file, the journal. A background checkpoint
// then updates the file of each service, and removes the journal.

// newServices returns services on consecutive ports. All their backends have the given weight.
func newServices(firstPort, serviceCount, backendCount, weight int) []spec.Service {
	services := make([]spec.Service, serviceCount)
	for i := range services {
		ports := spec.SinglePort(uint16(firstPort + i))
		services[i] = spec.NewService(spec.Address{VIP: testVIP, Ports: ports, Protocol: spec.TCP})
		for j := range backendCount {
			address := spec.Endpoint{Addr: netip.AddrFrom4([4]byte{10, 0, byte(i), byte(j)})}
			services[i].Backends = append(services[i].Backends, spec.Backend{Address: address, Weight: weight})
		}
	}
	return services
}

// newGeneration returns one of a numbered series of configurations. Each generation removes one service,
// adds one and changes all others. The generation number is the first port and every backend's weight.
func newGeneration(generation, serviceCount int) []spec.Service {
	return newServices(generation, serviceCount, 2, generation)
}

func commitGeneration(s *store.Store, generation, serviceCount int) error {
	var removed []spec.Address
	if generation > 1 {
		removed = append(removed, newGeneration(generation-1, 1)[0].Address)
	}
	return s.Commit(newGeneration(generation, serviceCount), removed)
}

func mustLoadGeneration(t *testing.T, s *store.Store) int {
	t.Helper()
	loaded, err := s.Load()
	testutil.Must(t, err)
	return loaded.Services()[0].Backends[0].Weight
}

func TestCommitIsAtomicWhenTheProcessIsKilled(t *testing.T) {
	const stateDirVariable, serviceCount = "LBCTL_TEST_COMMIT_STATE_DIR", 8
	if stateDir := os.Getenv(stateDirVariable); stateDir != "" {
		// The child process commits generations, and prints each number, until it is killed.
		s := mustOpen(t, stateDir)
		for generation := mustLoadGeneration(t, s) + 1; ; generation++ {
			testutil.Must(t, commitGeneration(s, generation, serviceCount))
			fmt.Println(generation)
		}
	}

	stateDir := t.TempDir()
	s := mustOpen(t, stateDir)
	testutil.Must(t, commitGeneration(s, 1, serviceCount))
	testutil.Must(t, s.Close())
	random := rand.New(rand.NewPCG(1, 1))
	interruptedCount := 0
	for range 40 {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), stateDirVariable+"="+stateDir)
		acknowledged := mustRunAndKill(t, child, time.Duration(random.IntN(8000))*time.Microsecond)
		if _, err := os.Stat(filepath.Join(stateDir, "journal.json")); err == nil {
			interruptedCount++
		}

		s := mustOpen(t, stateDir)
		stored := mustLoadGeneration(t, s)
		if stored != acknowledged && stored != acknowledged+1 {
			t.Fatalf("generation %d is stored, but generation %d was acknowledged", stored, acknowledged)
		}
		expectStoredServices(t, s, newGeneration(stored, serviceCount)...)
		testutil.Must(t, s.Close())
	}
	if interruptedCount == 0 {
		t.Error("no kill left a journal, so none interrupted a change")
	}
}

// mustRunAndKill starts child, waits for its first line of output, and kills it after the duration delay. It returns
// the last number that child printed.
func mustRunAndKill(t *testing.T, child *exec.Cmd, delay time.Duration) (lastNumber int) {
	t.Helper()
	stdout, err := child.StdoutPipe()
	testutil.Must(t, err)
	testutil.Must(t, child.Start())
	scanner := bufio.NewScanner(stdout)
	for scanner.Scan() {
		if lastNumber == 0 {
			time.AfterFunc(delay, func() { _ = child.Process.Kill() })
		}
		lastNumber, err = strconv.Atoi(scanner.Text())
		testutil.Must(t, err)
	}
	_ = child.Wait() // The error only reports the kill.
	return lastNumber
}

// mustInterruptCommit returns a state directory with the files of generation 1 and the journal of generation 2.
func mustInterruptCommit(t *testing.T, serviceCount int) string {
	t.Helper()
	stateDir := t.TempDir()
	s := mustOpen(t, stateDir)
	testutil.Must(t, commitGeneration(s, 1, serviceCount))
	return mustCommitAndSnapshot(t, s, stateDir, func() error { return commitGeneration(s, 2, serviceCount) })
}

// After a power loss, a file that was not synced may be empty, zero-filled or missing.
func TestJournalRepairsUnsyncedFiles(t *testing.T) {
	for _, serviceCount := range []int{5, 50} {
		stateDir := mustInterruptCommit(t, serviceCount)
		getServicePath := func(port int) string {
			return filepath.Join(stateDir, fmt.Sprintf("services/203.0.113.1_%d_tcp.json", port))
		}
		mustWriteFile(t, getServicePath(2), "")
		mustWriteFile(t, getServicePath(3), "\x00\x00\x00")
		testutil.Must(t, os.Remove(getServicePath(4)))

		s := mustOpen(t, stateDir)
		services := newGeneration(2, serviceCount)
		expectStoredServices(t, s, services...)
		services[0].Name = "renamed"
		testutil.Must(t, putServices(s, services[0]))
		testutil.Must(t, s.Close())
		expectStoredServices(t, mustOpen(t, stateDir), services...)
	}
}

func TestCorruptJournalIsRejected(t *testing.T) {
	stateDir := mustInterruptCommit(t, 2)
	path := filepath.Join(stateDir, "journal.json")
	original := mustReadFile(t, path)
	for _, contents := range []string{
		"",
		original[:len(original)/2],
		strings.Replace(original, `"l2"`, `"l3"`, 1),
		strings.Replace(original, `"version":1`, `"version":2`, 1),
	} {
		mustWriteFile(t, path, contents)
		if _, err := store.Open(stateDir); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%q: got error %v, expected one containing %s", contents, err, path)
		}
	}
}

func TestCommitRollsBackWhenSyncFails(t *testing.T) {
	changed := webService.Patched(spec.Patch{MTU: new(1300)})
	for name, commit := range map[string]func(*store.Store) error{
		"add":              func(s *store.Store) error { return putServices(s, udpService) },
		"replace":          func(s *store.Store) error { return putServices(s, changed) },
		"remove":           func(s *store.Store) error { return removeService(s, webService) },
		"several services": func(s *store.Store) error { return putServices(s, changed, udpService) },
	} {
		stateDir := t.TempDir()
		s := mustOpen(t, stateDir)
		testutil.Must(t, putServices(s, webService))
		s.SetBeforeSyncHook(func() error { return unix.EIO })
		if err := commit(s); !errors.Is(err, unix.EIO) || !errors.Is(err, store.ErrWriteFailed) {
			t.Errorf("%s: got error %v, expected ErrWriteFailed that wraps EIO", name, err)
		}
		testutil.Must(t, s.Close())
		expectStoredServices(t, mustOpen(t, stateDir), webService)
	}
}

func mustResizeTmpFS(t *testing.T, mountPath string, pageCount int) {
	t.Helper()
	fd, err := unix.Fspick(unix.AT_FDCWD, mountPath, unix.FSPICK_CLOEXEC)
	testutil.Must(t, err)
	defer unix.Close(fd)
	testutil.Must(t, unix.FsconfigSetString(fd, "nr_blocks", strconv.Itoa(pageCount)))
	testutil.Must(t, unix.FsconfigReconfigure(fd))
}

func expectDiskFull(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, unix.ENOSPC) || !strings.Contains(err.Error(), "check the space") {
		t.Fatalf("got error %v, expected ENOSPC with a remedy", err)
	}
}

func TestCommitIsAtomicWhenTheDiskIsFull(t *testing.T) {
	testutil.RequireRoot(t)
	disk, err := netlab.NewTmpFS()
	testutil.Must(t, err)
	defer disk.Close()
	stateDir := filepath.Join(disk.Path, "state")

	mustResizeTmpFS(t, disk.Path, 2)
	s := mustOpen(t, stateDir)
	testutil.Must(t, putServices(s, webService))
	testutil.Must(t, putServices(s, udpService))
	changed := webService.Patched(spec.Patch{MTU: new(1300)})
	expectDiskFull(t, putServices(s, changed))
	expectDiskFull(t, s.Commit([]spec.Service{changed}, []spec.Address{udpService.Address}))
	expectStoredServices(t, s, webService, udpService)
	if paths, _ := filepath.Glob(stateDir + "/*/*"); len(paths) != 2 {
		t.Errorf("the failed commits left the files %v, expected only the two service files", paths)
	}
	testutil.Must(t, s.SetNodeDrained(true))
	testutil.Must(t, removeService(s, udpService))
	testutil.Must(t, putServices(s, changed))

	// The journal fits on the disk, but the four service files do not.
	services := newServices(1, 4, 1, 1)
	testutil.Must(t, s.Commit(services, []spec.Address{webService.Address}))
	expectDiskFull(t, putServices(s, webService))
	testutil.Must(t, s.Close())
	s = mustOpen(t, stateDir)
	expectStoredServices(t, s, services...)

	mustResizeTmpFS(t, disk.Path, 100)
	testutil.Must(t, removeService(s, services[0]))
	testutil.Must(t, s.Close())
	s = mustOpen(t, stateDir)
	expectStoredServices(t, s, services[1:]...)
	testutil.Must(t, s.Close())
}

func BenchmarkStore(b *testing.B) {
	s := mustOpen(b, b.TempDir())
	services := newServices(1, 1000, 100, 1)
	loadSpec := func() error {
		_, err := s.Load()
		return err
	}
	for _, operation := range []struct {
		name string
		run  func() error
	}{
		{"commit-1000x100", func() error { return putServices(s, services...) }},
		{"commit-one", func() error { return putServices(s, services[0]) }},
		{"load-1000x100", loadSpec},
	} {
		b.Run(operation.name, func(b *testing.B) {
			for b.Loop() {
				testutil.Must(b, operation.run())
				b.StopTimer()
				testutil.Must(b, loadSpec()) // Load waits for the background checkpoint.
				b.StartTimer()
			}
		})
	}
}
