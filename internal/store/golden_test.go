//go:build linux

package store_test

import (
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The directories in testdata hold format version 1, as it exists on users' disks. Never edit them.

// newGoldenServices returns the services of testdata/v1_all_settings and testdata/v1_journal, in
// address order. Together with those of testdata/v1 they use every JSON field.
func newGoldenServices(t *testing.T) []spec.Service {
	newService := func(addressText string, checkType spec.CheckType) spec.Service {
		address, err := spec.ParseAddress(addressText)
		testutil.Must(t, err)
		service := spec.NewService(address)
		service.Health = spec.NewHealth(checkType, spec.DefaultCheckInterval)
		return service
	}
	backendAddr := netip.MustParseAddr("192.0.2.1")

	nat := newService("203.0.113.2:443", spec.HTTPSCheck)
	nat.Mode = spec.NAT
	nat.PreserveClient = true
	nat.ClientRate = 10
	nat.ServiceRate = 1000
	nat.Allow = mustParsePrefixes(t, "10.0.0.0/8", "2001:db8::/32")
	nat.Deny = mustParsePrefixes(t, "10.0.0.1")
	nat.Health.Host = "www.example.com"
	nat.Health.Body = "<ok> & \"é\"\t\u2028"
	nat.Health.CAFile = "/etc/ca.pem"
	nat.Backends = []spec.Backend{{Address: spec.Endpoint{Addr: backendAddr, Port: 8443}, Weight: 1}}

	grpc := newService("203.0.113.2:8000-8099", spec.GRPCCheck)
	grpc.Health.Port = 9000
	grpc.Health.TLS = true
	grpc.Health.Insecure = true
	grpc.Health.Service = "example.Service"
	grpc.Backends = []spec.Backend{}

	dns := newService("203.0.113.2:53/udp", spec.DNSCheck)

	quic := newService("203.0.113.2:443/udp", spec.UDPCheck)
	quic.Affinity = spec.ByQUIC
	quic.QUICConfig = 2
	quic.ServerIDLength = 1
	quic.Health.Send = "hex:00ff"
	quic.Health.Expect = "pong"
	quic.Backends = []spec.Backend{{Address: spec.Endpoint{Addr: backendAddr}, Weight: 1, ServerID: "2a"}}

	return []spec.Service{nat, grpc, dns, quic}
}

// mustListFiles returns the relative paths of the files under root.
func mustListFiles(t *testing.T, root string) []string {
	t.Helper()
	var paths []string
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return err
	})
	testutil.Must(t, err)
	return paths
}

func expectSameFiles(t *testing.T, actualDir, goldenDir string) {
	t.Helper()
	actualPaths := mustListFiles(t, actualDir)
	expectedPaths := mustListFiles(t, goldenDir)
	if !slices.Equal(actualPaths, expectedPaths) {
		t.Fatalf("got files %q, expected %q", actualPaths, expectedPaths)
	}
	for _, path := range expectedPaths {
		actual := mustReadFile(t, filepath.Join(actualDir, path))
		expected := mustReadFile(t, filepath.Join(goldenDir, path))
		if actual != expected {
			t.Errorf("%s: got\n%s\nexpected\n%s", path, actual, expected)
		}
	}
}

func TestVersion1ServiceFiles(t *testing.T) {
	for goldenDir, services := range map[string][]spec.Service{
		"testdata/v1":              {webService, udpService},
		"testdata/v1_all_settings": newGoldenServices(t),
	} {
		stateDir := t.TempDir()
		s := mustOpen(t, stateDir)
		for _, service := range services {
			testutil.Must(t, putServices(s, service))
		}
		expectSameFiles(t, stateDir, goldenDir)
		expectStoredServices(t, mustOpen(t, mustCopyDirectory(t, goldenDir)), services...)
	}
}

func TestVersion1Journal(t *testing.T) {
	const goldenDir = "testdata/v1_journal"
	services := newGoldenServices(t)
	stateDir := t.TempDir()
	s := mustOpen(t, stateDir)
	testutil.Must(t, putServices(s, udpService))
	snapshotDir := mustCommitAndSnapshot(t, s, stateDir, func() error {
		return s.Commit(services, []spec.Address{udpService.Address})
	})
	expectSameFiles(t, snapshotDir, goldenDir)
	expectStoredServices(t, mustOpen(t, mustCopyDirectory(t, goldenDir)), services...)
}
