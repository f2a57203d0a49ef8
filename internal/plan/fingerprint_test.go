package plan_test

import (
	"testing"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// The fingerprint is a digest of a service's hash table, and the config hash is a digest of that
// table's inputs. The slow start offset is added to the fingerprint to make it independent of slow start. Cluster
// nodes exchange the fingerprint, and pinned BPF maps store the config hash and the offset, so every version must
// compute the same values.
func TestHashesMatchGoldenValues(t *testing.T) {
	const (
		expectedFingerprint        = "d2dd9b82564a"
		expectedOffset      uint64 = 0xecf54590e628be9b
		expectedConfigHash  uint64 = 0x502ebd5e5809a7e5
	)
	service := buildPlan(newService(spec.Jump), "up, up, cut, drain, backup")
	service.Backends[0].Address.Port = 8080
	service.Backends[1].SlowStartPercent = 40
	service = mustBuildTable(t, service)

	if actual := plan.FormatFingerprint(calculateFingerprint(service)); actual != expectedFingerprint {
		t.Errorf("got fingerprint %s, expected %s", actual, expectedFingerprint)
	}
	if actual := service.SlowStartOffset; actual != expectedOffset {
		t.Errorf("got slow start offset %#x, expected %#x", actual, expectedOffset)
	}
	if actual := service.ConfigHash(); actual != expectedConfigHash {
		t.Errorf("got config hash %#x, expected %#x", actual, expectedConfigHash)
	}
}
