package spec_test

import (
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func expectDiff(t *testing.T, before, after spec.Service, expected ...spec.Difference) {
	t.Helper()
	if actual := before.Diff(after); !slices.Equal(actual, expected) {
		t.Errorf("got differences %q, expected %q", actual, expected)
	}
}

// A declared service comes from a configuration file, and Over applies it to the current service. A bucket is a
// backend's number in jump consistent hashing.
func TestDeclaredServiceInheritsOnlyDrainFlagsAndBuckets(t *testing.T) {
	current := mustBuildService(t, "203.0.113.1:80", 1, 2, 3, 4)
	current = current.Patched(spec.Patch{Hash: new(spec.Jump), Mode: new(spec.GUE)})
	current, err := current.Update(newEndpoints(1, 2), func(backend *spec.Backend) {
		backend.Drain = true
		backend.Backup = true
		backend.Weight = 5
	})
	testutil.Must(t, err)
	declared := spec.Declared{
		Address: current.Address,
		Hash:    new(spec.Jump),
		Backends: []spec.DeclaredBackend{
			{Address: newEndpoint(5), Bucket: 4},
			{Address: newEndpoint(4)},
			{Address: newEndpoint(2), Drain: new(false)},
			{Address: newEndpoint(1)},
			{Address: newEndpoint(0), Weight: new(0)},
		},
	}
	next := declared.Over(current)

	expectDiff(t, current, next, []spec.Difference{
		{Key: "mode", From: "gue", To: "l2"},
		{Key: "backend 10.0.0.0", To: "weight 0, bucket 3"},
		{Key: "backend 10.0.0.1", From: "weight 5, drained, backup, bucket 1", To: "weight 1, drained, bucket 1"},
		{Key: "backend 10.0.0.2", From: "weight 5, drained, backup, bucket 2", To: "weight 1, bucket 2"},
		{Key: "backend 10.0.0.3", From: "weight 1, bucket 3"},
		{Key: "backend 10.0.0.4", From: "weight 1, bucket 4", To: "weight 1, bucket 5"},
		{Key: "backend 10.0.0.5", To: "weight 1, bucket 4"},
	}...)
	testutil.Must(t, next.Validate())
}

func TestDiffOmitsDefaultsOfTheHealthCheckType(t *testing.T) {
	before := mustBuildService(t, "203.0.113.1:80")
	after := before.Patched(spec.Patch{Health: new(spec.NewHealth(spec.HTTPCheck, spec.DefaultCheckInterval))})
	after.Health.Path = "/up"
	expectDiff(t, before, after,
		spec.Difference{Key: "health.path", To: "/up"},
		spec.Difference{Key: "health.type", From: "tcp", To: "http"})
	if actual := after.Diff(after); actual != nil {
		t.Errorf("got differences %#v between equal services, expected nil", actual)
	}
}

func TestDiffListsAddedAndRemovedPrefixes(t *testing.T) {
	const fourPrefixes = "2.0.0.0/8 3.0.0.0/8 4.0.0.0/8 5.0.0.0/8"
	const fivePrefixes = "1.0.0.0/8 " + fourPrefixes
	for _, test := range []struct{ before, after, expectedFrom, expectedTo string }{
		{"", "1.0.0.0/8 ::/0", "", "1.0.0.0/8, ::/0"},
		{fivePrefixes, "", "5 prefixes", ""},
		{fivePrefixes, fourPrefixes + " 9.0.0.0/8", "5 prefixes", "5 prefixes; adds 9.0.0.0/8; removes 1.0.0.0/8"},
		{
			fivePrefixes, "::/0",
			"5 prefixes", "::/0; adds ::/0; removes 1.0.0.0/8, 2.0.0.0/8, 3.0.0.0/8, 4.0.0.0/8, and 1 more",
		},
	} {
		var before, after spec.Service
		before.Deny = mustParsePrefixes(t, test.before)
		after.Deny = mustParsePrefixes(t, test.after)
		expectDiff(t, before, after, spec.Difference{Key: "deny", From: test.expectedFrom, To: test.expectedTo})
	}
}
