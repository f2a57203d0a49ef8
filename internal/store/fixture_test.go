//go:build linux

package store_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/store"
	"github.com/lbctl/lbctl/internal/testutil"
)

// webServiceFile is the path of webService's file, relative to the state directory.
const webServiceFile = "services/203.0.113.1_80_tcp.json"

var testVIP = netip.MustParseAddr("203.0.113.1")

// The services that testdata/v1 contains.
var (
	webService = spec.Service{
		Address:     spec.Address{VIP: testVIP, Ports: spec.SinglePort(80), Protocol: spec.TCP},
		Name:        "web",
		Mode:        spec.GUE,
		Hash:        spec.Jump,
		Affinity:    spec.ByClient,
		Slots:       251,
		Tracking:    spec.OnDemand,
		IdleTimeout: spec.Duration(time.Hour),
		MTU:         1400,
		Health:      spec.NewHealth(spec.HTTPCheck, spec.DefaultCheckInterval),
		OnDown:      spec.Reset,
		SlowStart:   spec.Duration(time.Minute),
		Backends: []spec.Backend{
			{Address: spec.Endpoint{Addr: netip.MustParseAddr("192.0.2.1")}, Weight: 3, Bucket: 4},
			{Address: spec.Endpoint{Addr: netip.MustParseAddr("2001:db8:b::1")}, Drain: true, Backup: true, Bucket: 1},
		},
	}
	udpService = spec.Service{
		Address:     spec.Address{VIP: testVIP, Ports: spec.AllPorts, Protocol: spec.UDP},
		Mode:        spec.L2,
		Hash:        spec.Maglev,
		Affinity:    spec.ByFlow,
		Slots:       65537,
		Tracking:    spec.Always,
		IdleTimeout: spec.Duration(2 * time.Minute),
		Health:      spec.NewHealth(spec.NoCheck, 0),
		OnDown:      spec.Keep,
	}
)

func putServices(s *store.Store, services ...spec.Service) error { return s.Commit(services, nil) }

func removeService(s *store.Store, service spec.Service) error {
	return s.Commit(nil, []spec.Address{service.Address})
}

func mustOpen(t testing.TB, stateDir string) *store.Store {
	t.Helper()
	s, err := store.Open(stateDir)
	testutil.Must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// mustCopyDirectory copies source to a temporary directory, and returns the path of the copy.
func mustCopyDirectory(t *testing.T, source string) string {
	t.Helper()
	destination := t.TempDir()
	testutil.Must(t, os.CopyFS(destination, os.DirFS(source)))
	return destination
}

// mustOpenVersion1 opens a copy of testdata/v1. It also returns the path and the contents of webService's file.
func mustOpenVersion1(t *testing.T) (s *store.Store, path, contents string) {
	t.Helper()
	stateDir := mustCopyDirectory(t, "testdata/v1")
	path = filepath.Join(stateDir, webServiceFile)
	return mustOpen(t, stateDir), path, mustReadFile(t, path)
}

// mustCommitAndSnapshot commits a change of several services to s, whose directory is stateDir. It
// returns a copy of stateDir as a crash would leave it directly after the journal (the write-ahead
// record of that change) is written.
func mustCommitAndSnapshot(t *testing.T, s *store.Store, stateDir string, commit func() error) string {
	t.Helper()
	snapshotDir := t.TempDir()
	copied := false
	s.SetBeforeSyncHook(func() error {
		if _, err := os.Stat(filepath.Join(stateDir, "journal.json")); copied || err != nil {
			return nil
		}
		copied = true
		return os.CopyFS(snapshotDir, os.DirFS(stateDir))
	})
	testutil.Must(t, commit())
	return snapshotDir
}

func mustReadFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testutil.Must(t, err)
	return string(data)
}

func mustWriteFile(t *testing.T, path, contents string) {
	t.Helper()
	testutil.Must(t, os.WriteFile(path, []byte(contents), 0o600))
}

func mustParsePrefixes(t *testing.T, texts ...string) spec.Prefixes {
	t.Helper()
	prefixes, err := spec.ParsePrefixes(texts...)
	testutil.Must(t, err)
	return prefixes
}

func expectStoredServices(t *testing.T, s *store.Store, expected ...spec.Service) {
	t.Helper()
	loaded, err := s.Load()
	testutil.Must(t, err)
	if actual := loaded.Services(); !slices.EqualFunc(actual, expected, spec.Service.Equal) {
		t.Fatalf("loaded %#v, expected %#v", actual, expected)
	}
}

// expectLoadError checks that Load fails with an error that contains path and cause.
func expectLoadError(t *testing.T, s *store.Store, path, cause string) {
	t.Helper()
	_, err := s.Load()
	if err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got error %v, expected one containing %s and %q", err, path, cause)
	}
}
