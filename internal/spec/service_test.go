package spec_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A slot is an entry of the service's hash table, and a bucket is a backend's number in jump consistent hashing.
func TestBackendValidation(t *testing.T) {
	for _, test := range []struct {
		name          string
		backendCount  int
		edit          func(*spec.Service)
		expectedError string
	}{
		{"maximum count", spec.MaxBackends, func(*spec.Service) {}, ""},
		{"above maximum count", spec.MaxBackends + 1, func(*spec.Service) {}, "the limit is 4096"},
		{"one backend per slot", 3, func(s *spec.Service) { s.Slots = 3 }, ""},
		{"more backends than slots", 4, func(s *spec.Service) { s.Slots = 3 }, "raise the slots setting"},
		{"minimum weight", 1, func(s *spec.Service) { s.Backends[0].Weight = 0 }, ""},
		{"maximum weight", 1, func(s *spec.Service) { s.Backends[0].Weight = 65535 }, ""},
		{"above maximum weight", 1, func(s *spec.Service) { s.Backends[0].Weight = 65536 }, "from 0 to 65535"},
		{"negative weight", 1, func(s *spec.Service) { s.Backends[0].Weight = -1 }, "from 0 to 65535"},
		{"duplicate", 2, func(s *spec.Service) { s.Backends[1].Address = s.Backends[0].Address }, "listed twice"},
		{"unsorted", 2, func(s *spec.Service) { slices.Reverse(s.Backends) }, "out of order"},
		{"VIP", 1, func(s *spec.Service) { s.Backends[0].Address.Addr = s.Address.VIP }, "the service's VIP"},
		{"no backend address", 1, func(s *spec.Service) { s.Backends[0].Address = spec.Endpoint{} }, "unicast"},
		{"no service address", 1, func(s *spec.Service) { s.Address = spec.Address{} }, "service address"},
		{"maximum bucket", 1, func(s *spec.Service) { s.Backends[0].Bucket = 4096 }, ""},
		{"above maximum bucket", 1, func(s *spec.Service) { s.Backends[0].Bucket = 4097 }, "from 1 to 4096"},
		{"no bucket", 1, func(s *spec.Service) { s.Backends[0].Bucket = 0 }, "from 1 to 4096"},
		{"duplicate bucket", 2, func(s *spec.Service) { s.Backends[1].Bucket = 1 }, "a unique bucket"},
	} {
		service := mustBuildService(t, "203.0.113.1:80", newSequence(1, test.backendCount)...)
		service = service.Patched(spec.Patch{Hash: new(spec.Jump)})
		test.edit(&service)
		expectError(t, test.name, service.Validate(), test.expectedError)
	}
}

// formatWeights lists each backend as HOST=WEIGHT, where HOST is the last byte of its address.
func formatWeights(service spec.Service) string {
	var parts []string
	for _, backend := range service.Backends {
		part := fmt.Sprintf("%d=%d", backend.Address.Addr.As4()[3], backend.Weight)
		if backend.Draining() {
			part += " draining"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}

func TestEditsReturnACopy(t *testing.T) {
	original := mustBuildService(t, "203.0.113.1:80", 3, 1, 2, 3)
	mustSucceed := func(service spec.Service, err error) spec.Service {
		t.Helper()
		testutil.Must(t, err)
		return service
	}
	setWeight := func(weight int) func(*spec.Backend) {
		return func(backend *spec.Backend) { backend.Weight = weight }
	}
	setDrain := func(backend *spec.Backend) { backend.Drain = true }
	for _, test := range []struct {
		name     string
		edited   spec.Service
		expected string
	}{
		{"add", mustSucceed(original.Add(newEndpoints(9, 0, 9), setWeight(5))), "0=5, 1=1, 2=1, 3=1, 9=5"},
		{"add existing", mustSucceed(original.Add(newEndpoints(2), setWeight(1))), "1=1, 2=1, 3=1"},
		{"remove", original.Remove(newEndpoints(1, 9, 3, 1)), "2=1"},
		{
			"drain", mustSucceed(original.Update(newEndpoints(1, 3), setDrain)),
			"1=1 draining, 2=1, 3=1 draining",
		},
		{"weight 0", mustSucceed(original.Update(newEndpoints(2), setWeight(0))), "1=1, 2=0 draining, 3=1"},
		{"patch", original.Patched(spec.Patch{Hash: new(spec.Jump)}), "1=1, 2=1, 3=1"},
	} {
		if actual := formatWeights(test.edited); actual != test.expected {
			t.Errorf("%s: got %q, expected %q", test.name, actual, test.expected)
		}
	}

	_, err := original.Add(newEndpoints(9, 2), setWeight(5))
	expectErrorKind(t, err, spec.ErrAlreadyExists, "203.0.113.1:80/tcp already has backend 10.0.0.2, with weight 1")
	_, err = original.Update(newEndpoints(1, 9), setWeight(7))
	expectErrorKind(t, err, spec.ErrUnknownBackend, "203.0.113.1:80/tcp has no backend 10.0.0.9")

	if !original.Equal(mustBuildService(t, "203.0.113.1:80", 1, 2, 3)) {
		t.Errorf("an edit changed the original's backends to %+v", original.Backends)
	}
}

func TestJumpHashBucketsAreStableAndLowestUnusedIsAssignedFirst(t *testing.T) {
	expectBuckets := func(service spec.Service, expected ...int) {
		t.Helper()
		var actual []int
		for _, backend := range service.Backends {
			actual = append(actual, backend.Bucket)
		}
		if !slices.Equal(actual, expected) {
			t.Fatalf("backends %s have buckets %d, expected %d", service.BackendAddresses(), actual, expected)
		}
	}
	service := mustBuildService(t, "203.0.113.1:80", 40, 30, 20, 10)
	expectBuckets(service, 0, 0, 0, 0)
	service = service.Patched(spec.Patch{Hash: new(spec.Jump)})
	expectBuckets(service, 1, 2, 3, 4)
	service = service.Remove(newEndpoints(10, 30))
	expectBuckets(service, 2, 4)
	service = mustAddBackends(t, service, 70, 50, 60)
	expectBuckets(service, 2, 4, 1, 3, 5)
	service = mustAddBackends(t, service, 5)
	expectBuckets(service, 6, 2, 4, 1, 3, 5)
	service = service.Patched(spec.Patch{Hash: new(spec.Ring)})
	expectBuckets(service, 0, 0, 0, 0, 0, 0)
}
