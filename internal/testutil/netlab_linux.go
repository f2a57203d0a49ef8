package testutil

import (
	"io"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
)

// NewHost returns a network namespace that is closed when the test ends.
func NewHost(t testing.TB) *netlab.Host {
	t.Helper()
	return createWithCleanup(t, netlab.NewHost)
}

// NewBPFFS returns the path of a bpffs that is freed when the test ends.
func NewBPFFS(t testing.TB) string {
	t.Helper()
	return createWithCleanup(t, netlab.NewBPFFS).Path
}

// NewNetwork returns a test network that is closed when the test ends.
func NewNetwork(t testing.TB, config netlab.Config) *netlab.Network {
	t.Helper()
	return createWithCleanup(t, func() (*netlab.Network, error) { return netlab.NewNetwork(config) })
}

func createWithCleanup[T io.Closer](t testing.TB, create func() (T, error)) T {
	t.Helper()
	RequireRoot(t)
	resource, err := create()
	Must(t, err)
	t.Cleanup(func() {
		if err := resource.Close(); err != nil {
			t.Error(err)
		}
	})
	return resource
}
