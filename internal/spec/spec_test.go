package spec_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func mustPut(t *testing.T, s *spec.Spec, service spec.Service) {
	t.Helper()
	testutil.Must(t, s.ValidatePut(service))
	s.Put(service)
}

func TestFindAcceptsNameOrAddress(t *testing.T) {
	s := spec.New()
	web := mustBuildService(t, "203.0.113.1:80")
	web.Name = "web"
	mustPut(t, s, web)
	for _, reference := range []string{"web", "203.0.113.1:80", "203.0.113.1:80/TCP"} {
		if actual, err := s.Find(reference); err != nil || !actual.Equal(web) {
			t.Errorf("Find(%q) returned %s, %v; expected web", reference, actual, err)
		}
	}
	sameName := mustBuildService(t, "203.0.113.1:443")
	sameName.Name = "web"
	expectErrorKind(t, s.ValidatePut(sameName), spec.ErrAlreadyExists, "belongs to 203.0.113.1:80/tcp")

	web.Name = "www"
	mustPut(t, s, web)
	for _, reference := range []string{"web", "203.0.113.1:80/udp"} {
		_, err := s.Find(reference)
		expectErrorKind(t, err, spec.ErrUnknownService, reference)
	}
	for reference, expected := range map[string]string{
		"203.0.113.1:http": "the port is not",
		"203.0.113.1":      "not an IP address and a port",
		"":                 "not an IP address and a port",
	} {
		_, err := s.Find(reference)
		expectErrorKind(t, err, spec.ErrInvalidArgument, expected)
	}
	mustPut(t, s, sameName)
}

func TestServicesAreSortedByAddress(t *testing.T) {
	expected := []string{
		"9.0.0.1:80/tcp", "10.0.0.1:9/tcp", "10.0.0.1:80/tcp", "10.0.0.1:80-90/tcp", "10.0.0.1:53/udp",
		"[2001:db8::1]:1/tcp",
	}
	s := spec.New()
	for _, text := range slices.Backward(expected) {
		s.Put(mustBuildService(t, text))
	}
	var actual []string
	for _, service := range s.Services() {
		actual = append(actual, service.String())
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestPutAndDeleteUpdateTheIndexes(t *testing.T) {
	s := spec.New()
	deleted := mustBuildService(t, "203.0.113.1:80", 1, 2)
	retained := mustBuildService(t, "203.0.113.1:443", 2, 3)
	mustPut(t, s, deleted)
	mustPut(t, s, retained)
	mustPut(t, s, retained.Remove(newEndpoints(3)))
	s.Delete(deleted.Address)
	s.Delete(deleted.Address) // A second Delete must not decrement the reference counts again.

	unusedAddr := newEndpoint(1).Addr
	sharedAddr := newEndpoint(2).Addr
	if actual := s.BackendAddresses(); !slices.Equal(actual, []netip.Addr{sharedAddr}) {
		t.Errorf("got backend addresses %s, expected only %s", actual, sharedAddr)
	}
	if s.HasBackendAddress(unusedAddr) || !s.HasBackendAddress(sharedAddr) {
		t.Errorf("expected HasBackendAddress to be false for %s and true for %s", unusedAddr, sharedAddr)
	}
	if actual := s.ServicesOnVIP(deleted.Address.VIP); !slices.Equal(actual, []spec.Address{retained.Address}) {
		t.Errorf("got services %s on the VIP, expected only %s", actual, retained)
	}
}

func TestPortRangesMustBeDisjointOrNested(t *testing.T) {
	s := spec.New()
	mustPut(t, s, mustBuildService(t, "203.0.113.1:100-200"))
	for text, expectedError := range map[string]string{
		"203.0.113.1:100-200":     "",
		"203.0.113.1:200":         "",
		"203.0.113.1:100-199":     "",
		"203.0.113.1:100-201":     "",
		"203.0.113.1:*":           "",
		"203.0.113.1:201-300":     "",
		"203.0.113.1:150-250/udp": "",
		"203.0.113.2:150-250":     "",
		"203.0.113.1:200-300":     "partially overlaps 203.0.113.1:100-200/tcp",
		"203.0.113.1:99-100":      "partially overlaps",
	} {
		expectError(t, text, s.ValidatePut(mustBuildService(t, text)), expectedError)
	}
}

func TestEnclosingServicesAreListedNarrowestFirst(t *testing.T) {
	s := spec.New()
	for _, ports := range []string{"100-200", "*", "150", "150/udp"} {
		mustPut(t, s, mustBuildService(t, "203.0.113.1:"+ports))
	}
	for target, expected := range map[string]string{
		"203.0.113.1:150":     "[203.0.113.1:150/tcp 203.0.113.1:100-200/tcp 203.0.113.1:*/tcp]",
		"203.0.113.1:150-151": "[203.0.113.1:100-200/tcp 203.0.113.1:*/tcp]",
		"203.0.113.1:201":     "[203.0.113.1:*/tcp]",
		"203.0.113.1:151/udp": "[]",
		"203.0.113.2:150":     "[]",
	} {
		if actual := fmt.Sprint(s.ListEnclosingServices(mustParseAddress(t, target))); actual != expected {
			t.Errorf("%s: got %s, expected %s", target, actual, expected)
		}
	}
}

func TestPortRangeLimit(t *testing.T) {
	s := spec.New()
	for i := range spec.MaxPortRanges {
		mustPut(t, s, mustBuildService(t, fmt.Sprintf("203.0.113.1:1-%d", 2+i)))
	}
	err := s.ValidatePut(mustBuildService(t, "203.0.113.1:*/udp"))
	expectErrorKind(t, err, spec.ErrLimitExceeded, "the limit is 32 port ranges")
	// The limit does not apply to replacing an existing range, to a single port, or to a range on another VIP.
	for _, text := range []string{"203.0.113.1:1-2", "203.0.113.1:80", "203.0.113.2:*"} {
		mustPut(t, s, mustBuildService(t, text))
	}
}

func TestServiceLimit(t *testing.T) {
	s := spec.New()
	for i := range spec.MaxServices {
		mustPut(t, s, mustBuildService(t, fmt.Sprintf("203.0.113.1:%d", 1+i)))
	}
	extra := mustBuildService(t, "203.0.113.2:80")
	expectErrorKind(t, s.ValidatePut(extra), spec.ErrLimitExceeded, "the limit is 4096 services")
	mustPut(t, s, mustBuildService(t, "203.0.113.1:80", 1))
	s.Delete(mustParseAddress(t, "203.0.113.1:80"))
	mustPut(t, s, extra)
}

func TestBackendAddressLimit(t *testing.T) {
	s := spec.New()
	var last spec.Service
	for firstHost := 0; firstHost < spec.MaxBackendAddresses; firstHost += spec.MaxBackends {
		hostNumbers := newSequence(firstHost, min(spec.MaxBackends, spec.MaxBackendAddresses-firstHost))
		last = mustBuildService(t, fmt.Sprintf("203.0.113.1:%d", 1+firstHost), hostNumbers...)
		mustPut(t, s, last)
	}
	const unusedHost = 1 << 20
	err := s.ValidatePut(mustAddBackends(t, last, unusedHost))
	expectErrorKind(t, err, spec.ErrLimitExceeded, "65536 distinct backend addresses")
	expectError(t, "address of another service", s.ValidatePut(mustAddBackends(t, last, 0)), "")
	withoutFirst := last.Remove(last.Endpoints()[:1])
	expectError(t, "replaced address", s.ValidatePut(mustAddBackends(t, withoutFirst, unusedHost)), "")
}
