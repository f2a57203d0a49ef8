//go:build linux

package store_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/dirlock"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/store"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestChangesPersistAcrossReopen(t *testing.T) {
	stateDir := filepath.Join(t.TempDir(), "new", "state")
	s := mustOpen(t, stateDir)
	expectStoredServices(t, s)
	if s.IsInitialized() {
		t.Error("IsInitialized is true for a new store")
	}
	rangeService := webService.Patched(spec.Patch{Name: new("range"), Health: &udpService.Health})
	rangeService.Address.VIP = netip.MustParseAddr("2001:db8::1")
	rangeService.Address.Ports = spec.Ports{First: 8000, Last: 8099}
	withoutBackends := webService.Remove(webService.Endpoints())
	for _, service := range []spec.Service{withoutBackends, udpService, rangeService, webService} {
		testutil.Must(t, putServices(s, service))
	}
	testutil.Must(t, s.Close())

	s = mustOpen(t, stateDir)
	expectStoredServices(t, s, webService, udpService, rangeService)
	info, err := os.Stat(filepath.Join(stateDir, "services/2001:db8::1_8000-8099_tcp.json"))
	testutil.Must(t, err)
	if info.Mode() != 0o600 {
		t.Errorf("the service file has mode %v, expected 0600", info.Mode())
	}
	// Removing a service twice is not an error.
	for _, service := range []spec.Service{webService, webService, udpService, rangeService} {
		testutil.Must(t, removeService(s, service))
	}
	expectStoredServices(t, s)
	if !s.IsInitialized() {
		t.Error("IsInitialized is false after the last service was removed")
	}
}

func TestSecondOpenFails(t *testing.T) {
	stateDir := t.TempDir()
	mustOpen(t, stateDir)
	if _, err := store.Open(stateDir); !errors.Is(err, dirlock.ErrLocked) {
		t.Errorf("got error %v, expected %v", err, dirlock.ErrLocked)
	}
}

func TestFileSavedByAnEditorLoads(t *testing.T) {
	s, path, original := mustOpenVersion1(t)
	crlf := strings.ReplaceAll(original, "\n", "\r\n")
	for _, contents := range []string{
		crlf,
		"\ufeff" + original,
		"\ufeff" + crlf,
		strings.TrimSpace(original),
		"\n" + original + "\n\n",
		strings.ReplaceAll(original, "  ", "\t"),
		strings.NewReplacer(`"version"`, `"Version"`, `"weight"`, `"Weight"`).Replace(original),
	} {
		mustWriteFile(t, path, contents)
		expectStoredServices(t, s, webService, udpService)
	}
}

func TestCorruptFileIsRejected(t *testing.T) {
	s, path, original := mustOpenVersion1(t)
	for _, edit := range []struct{ old, new, expectedCause string }{
		{`"version": 1,`, `"version": 2, "future_field": true,`, "format version 2"},
		{`"version": 1,`, ``, "format version 0"},
		{`"drain"`, `"drained"`, `unknown object member name "drained"`},
		{`"weight": 3`, `"weight": "3"`, "weight"},
		{`"weight": 3`, `"weight": -3`, "weight -3"},
		{`"slots": 251`, `"slots": 250`, "not a prime"},
		{`"1h0m0s"`, `"an hour"`, "an hour"},
		{`"192.0.2.1"`, `"192.0.2"`, "192.0.2"},
		{`:80/tcp`, `:81/tcp`, "belongs in"},
		{original, original + original, "after top-level value"},
		{original, strings.Repeat("\x00", len(original)), "invalid character"},
		{original, "\n", "the file is empty"},
		{original, `{"version": 1}`, "service address"},
	} {
		mustWriteFile(t, path, strings.Replace(original, edit.old, edit.new, 1))
		expectLoadError(t, s, path, edit.expectedCause)
	}
}

func TestTruncatedFileIsRejected(t *testing.T) {
	s, path, original := mustOpenVersion1(t)
	for length := range len(strings.TrimSpace(original)) {
		mustWriteFile(t, path, original[:length])
		expectLoadError(t, s, path, "restore the file")
	}
}

func TestDuplicateServiceNameIsRejected(t *testing.T) {
	s, _, _ := mustOpenVersion1(t)
	testutil.Must(t, putServices(s, udpService.Patched(spec.Patch{Name: &webService.Name})))
	expectLoadError(t, s, "203.0.113.1_all_udp.json", `"web" belongs to`)
}

func TestTemporaryAndBackupFilesAreIgnored(t *testing.T) {
	s, path, original := mustOpenVersion1(t)
	servicesDir, name := filepath.Split(path)
	temporaryName := "." + name + "1234567"
	for _, strayName := range []string{temporaryName, ".#" + name, name + "~", name + ".bak"} {
		mustWriteFile(t, servicesDir+strayName, original[:100])
	}
	testutil.Must(t, s.Close())
	s = mustOpen(t, filepath.Join(servicesDir, ".."))
	expectStoredServices(t, s, webService, udpService)
	if _, err := os.Stat(servicesDir + temporaryName); err == nil {
		t.Errorf("Open did not remove the temporary file %s", temporaryName)
	}
	testutil.Must(t, putServices(s, webService))
}

// A node is drained while an operator has taken the whole load balancer out of service.
func TestNodeDrainPersistsAcrossReopen(t *testing.T) {
	stateDir := t.TempDir()
	expected := false
	for _, drained := range []bool{false, true, true, false, false} {
		s := mustOpen(t, stateDir)
		if actual, err := s.IsNodeDrained(); actual != expected || err != nil {
			t.Errorf("IsNodeDrained returned %t, %v; expected %t", actual, err, expected)
		}
		testutil.Must(t, s.SetNodeDrained(drained))
		expected = drained
		if s.IsInitialized() {
			t.Error("IsInitialized is true after only SetNodeDrained")
		}
		testutil.Must(t, s.Close())
	}
}
