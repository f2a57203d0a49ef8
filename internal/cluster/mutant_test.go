//go:build linux

package cluster

// A flow hashes to a slot of its service's table, and the slot's owner is the backend for new connections. After its
// owner changes, a slot is adopting: it records flow entries, and sends older flows to the previous owner. That period
// is an adoption. To cut a backend is to move its established connections to other backends, which breaks them. A node
// inherits the slots' state from an authoritative (up-to-date) peer when it joins. The rule numbers refer to
// docs/cluster.md.

import (
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
	"github.com/lbctl/lbctl/internal/testutil/mutation"
)

// ruleMutants shows that the rules of the cluster protocol are necessary. Each mutant is a source edit that disables
// one rule, and its name states the resulting fault. The property test must then report a broken connection.
var ruleMutants = mutation.Suite{
	Test:           "TestConnectionsSurviveMovingBetweenNodes",
	ExpectedOutput: connectionBrokenMessage,
	Mutants: []mutation.Mutant{
		{
			Name:        "rule 10: a slot ignores a different owner on a peer",
			File:        "internal/plan/peers.go",
			Original:    "case p.OwnerMismatch.Has(index)",
			Replacement: "case false",
		},
		{
			Name:        "rule 11: an adoption ends while it is unexpired on a peer",
			File:        "internal/plan/peers.go",
			Original:    "&& p.Unexpired.Has(index)",
			Replacement: "&& false",
		},
		{
			Name:        "rule 12: a slot stops tracking while a peer is adopting",
			File:        "internal/plan/peers.go",
			Original:    "case p.Adopting.Has(index)",
			Replacement: "case false",
		},
		{
			Name:        "a backend that only a peer has is not installed",
			File:        "internal/cluster/backends.go",
			Original:    "&& peer.isConnected()",
			Replacement: "&& false",
		},
		{
			Name:        "a backend is cut although a peer keeps its connections",
			File:        "internal/cluster/backends.go",
			Original:    ":= local.Cut || local.CutDeferred",
			Replacement: ":= local.CutDeferred",
		},
		{
			Name:        "a node inherits nothing from an authoritative peer",
			File:        "internal/cluster/slots.go",
			Original:    "return remote.IsAuthoritative",
			Replacement: "return false",
		},
	},
}

func TestMutantsApplyToCurrentSource(t *testing.T) { ruleMutants.ExpectApplicable(t) }

func TestPropertyTestDetectsMutants(t *testing.T) {
	testutil.RequireRoot(t)
	t.Parallel()
	ruleMutants.ExpectDetected(t)
}
