//go:build linux

package store_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The store keeps each allow or deny list of a service in a separate file, a prefix file.
func TestPrefixFilesAreWrittenOnceAndRemovedWhenUnused(t *testing.T) {
	stateDir := t.TempDir()
	s := mustOpen(t, stateDir)
	// expectAfterReopen checks the stored service and the number of prefix files, and returns their paths.
	expectAfterReopen := func(expected spec.Service, fileCount int) []string {
		t.Helper()
		testutil.Must(t, s.Close())
		s = mustOpen(t, stateDir)
		loaded, err := s.Load()
		testutil.Must(t, err)
		if actual, _ := loaded.Get(webService.Address); !actual.Equal(expected) {
			t.Fatalf("loaded %+v, expected %+v", actual, expected)
		}
		paths, err := filepath.Glob(stateDir + "/prefixes/*/*")
		testutil.Must(t, err)
		if len(paths) != fileCount {
			t.Fatalf("got prefix files %s, expected %d", paths, fileCount)
		}
		return paths
	}
	service := webService
	service.Allow = mustParsePrefixes(t, "10.0.0.0/8", "::/0")
	service.Deny = mustParsePrefixes(t, "10.0.0.1")
	testutil.Must(t, putServices(s, service, udpService)) // Two services go through the journal.
	expectAfterReopen(service, 2)

	service.Deny = spec.Prefixes{}
	testutil.Must(t, putServices(s, service))
	allowPath := expectAfterReopen(service, 1)[0]
	before, err := os.Stat(allowPath)
	testutil.Must(t, err)
	service.Name = "renamed"
	testutil.Must(t, putServices(s, service))
	after, err := os.Stat(expectAfterReopen(service, 1)[0])
	testutil.Must(t, err)
	if !os.SameFile(before, after) {
		t.Error("renaming the service rewrote its prefix file")
	}

	mustWriteFile(t, allowPath, "10.0.0.0/8\n")
	expectLoadError(t, s, allowPath, allowPath+" is truncated")

	testutil.Must(t, removeService(s, service))
	expectAfterReopen(spec.Service{}, 0)
}
