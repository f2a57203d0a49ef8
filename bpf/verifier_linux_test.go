package bpf_test

import (
	"testing"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/testutil"
)

// maxVerifiedInstructions is a third of the verifier's limit, which leaves capacity for further features.
const maxVerifiedInstructions = 333_333

// mustConfigureAllFeatures returns the balancer with load-time constants that enable all of its optional code:
// clustering, NAT, a resize of both tables and, if captureEnabled is set, a capture with every kind of filter.
func mustConfigureAllFeatures(t *testing.T, captureEnabled bool) *ebpf.CollectionSpec {
	t.Helper()
	spec, err := bpf.LoadBalancer()
	testutil.Must(t, err)
	const cpuCount = 2
	spec.Maps[bpf.BalancerMapPages].InnerMap.ValueSize = uint32(bpf.PageSize(cpuCount))
	for name, value := range map[string]any{
		bpf.BalancerVarPossibleCpuCount:   uint32(cpuCount),
		bpf.BalancerVarClusterEnabled:     true,
		bpf.BalancerVarFlowBucketCount:    uint32(2000),
		bpf.BalancerVarOldFlowBucketCount: uint32(1000),
		bpf.BalancerVarNatBucketCount:     uint32(2000),
		bpf.BalancerVarOldNatBucketCount:  uint32(1000),
		bpf.BalancerVarCaptureEnabled:     captureEnabled,
		bpf.BalancerVarActiveFilter: bpf.CaptureFilter{
			SampleInterval: 10, SnapLength: 128, Protocol: protocolTCP,
			MatchBackend: true, DroppedOnly: true, MatchDropReason: true,
		},
	} {
		testutil.Must(t, spec.Variables[name].Set(value))
	}
	return spec
}

// expectWithinVerifierBudget loads the named program from spec, and checks how many instructions the verifier
// processed.
func expectWithinVerifierBudget(t *testing.T, spec *ebpf.CollectionSpec, name string) {
	t.Helper()
	spec.Programs = map[string]*ebpf.ProgramSpec{name: spec.Programs[name]}
	collection, err := ebpf.NewCollection(spec)
	testutil.Must(t, err)
	defer collection.Close()
	info, err := collection.Programs[name].Info()
	testutil.Must(t, err)
	count, ok := info.VerifiedInstructions()
	if !ok {
		t.Fatal("the kernel does not report the number of verified instructions")
	}
	t.Logf("the verifier processed %d instructions", count)
	if count > maxVerifiedInstructions {
		t.Errorf("expected at most %d instructions; move code that many paths reach into a SUBPROGRAM",
			maxVerifiedInstructions)
	}
}

// The count depends on the kernel. Linux 6.1 to 6.18 process several times as many instructions as Linux 7.3, so this
// test must also run on the oldest supported kernel.
func TestVerifierBudget(t *testing.T) {
	testutil.RequireRoot(t)
	balancer, err := bpf.LoadBalancer()
	testutil.Must(t, err)
	for name := range balancer.Programs {
		t.Run(name, func(t *testing.T) {
			expectWithinVerifierBudget(t, mustConfigureAllFeatures(t, name == bpf.BalancerProgLbctlCapture), name)
		})
	}
	t.Run(bpf.DecapProgLbctlDecap, func(t *testing.T) {
		decap, err := bpf.LoadDecap()
		testutil.Must(t, err)
		expectWithinVerifierBudget(t, decap, bpf.DecapProgLbctlDecap)
	})
}
