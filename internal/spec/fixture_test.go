package spec_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

var errorKinds = []error{
	spec.ErrInvalidArgument, spec.ErrUnknownService, spec.ErrUnknownBackend,
	spec.ErrAlreadyExists, spec.ErrLimitExceeded,
}

// expectError checks that err contains expected and matches exactly one error kind.
// If expected is empty, err must be nil.
func expectError(t *testing.T, testCase any, err error, expected string) {
	t.Helper()
	if err == nil && expected == "" {
		return
	}
	if err == nil || expected == "" || !strings.Contains(err.Error(), expected) {
		t.Errorf("%v: got error %v, expected %q", testCase, err, expected)
		return
	}
	kindCount := 0
	for _, kind := range errorKinds {
		if errors.Is(err, kind) {
			kindCount++
		}
	}
	if kindCount != 1 {
		t.Errorf("%v: error %q matches %d kinds, expected 1", testCase, err, kindCount)
	}
}

func expectErrorKind(t *testing.T, err, kind error, expected string) {
	t.Helper()
	expectError(t, kind, err, expected)
	if !errors.Is(err, kind) {
		t.Errorf("got error %v, expected one of kind %q", err, kind)
	}
}

func mustParseAddress(t *testing.T, text string) spec.Address {
	t.Helper()
	address, err := spec.ParseAddress(text)
	testutil.Must(t, err)
	return address
}

// newEndpoint returns the endpoint at 10.0.0.0 plus hostNumber.
func newEndpoint(hostNumber int) spec.Endpoint {
	octets := [4]byte{10, byte(hostNumber >> 16), byte(hostNumber >> 8), byte(hostNumber)}
	return spec.Endpoint{Addr: netip.AddrFrom4(octets)}
}

func newEndpoints(hostNumbers ...int) []spec.Endpoint {
	endpoints := make([]spec.Endpoint, len(hostNumbers))
	for i, hostNumber := range hostNumbers {
		endpoints[i] = newEndpoint(hostNumber)
	}
	return endpoints
}

// newSequence returns count consecutive integers.
func newSequence(first, count int) []int {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = first + i
	}
	return numbers
}

// mustBuildService returns a valid service with a backend at newEndpoint(n) for each of hostNumbers.
func mustBuildService(t *testing.T, addressText string, hostNumbers ...int) spec.Service {
	t.Helper()
	service := spec.NewService(mustParseAddress(t, addressText))
	if service.Address.Ports.IsRange() {
		service.Health = spec.NewHealth(spec.NoCheck, 0)
	}
	return mustAddBackends(t, service, hostNumbers...)
}

func mustAddBackends(t *testing.T, service spec.Service, hostNumbers ...int) spec.Service {
	t.Helper()
	service, err := service.Add(newEndpoints(hostNumbers...), nil)
	testutil.Must(t, err)
	return service
}
