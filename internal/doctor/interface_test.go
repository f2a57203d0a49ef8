//go:build linux

package doctor

import (
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// newVeth returns eth0, a veth whose peer eth1 is in another network namespace.
func newVeth(t *testing.T) netlab.Interface {
	local := netlab.Interface{Host: testutil.NewHost(t), Name: "eth0"}
	peer := netlab.Interface{Host: testutil.NewHost(t), Name: "eth1"}
	testutil.Must(t, netlab.AddVethPair(local, peer, 0))
	return local
}

// mustFindFault checks iface inside its network namespace, and returns the first fault that the named check reports.
func mustFindFault(t *testing.T, iface netlab.Interface, name check) api.Finding {
	t.Helper()
	pinDir := testutil.NewBPFFS(t)
	var findings []api.Finding
	testutil.Must(t, iface.Host.RunInNamespace(func() error {
		findings = CheckHost(pinDir, nil, []string{iface.Name})
		return nil
	}))
	index := slices.IndexFunc(findings, func(finding api.Finding) bool {
		return finding.Check == string(name) && finding.Level == api.Fault
	})
	if index < 0 {
		t.Fatalf("findings = %+v, expected a fault from the %s check", findings, name)
	}
	return findings[index]
}

func TestVethPeerIsInspectedInItsNamespace(t *testing.T) {
	local := newVeth(t)
	fix := mustFindFault(t, local, offloadsCheck).Fix
	if !strings.HasPrefix(fix, "nsenter --net=") || !strings.HasSuffix(fix, " ethtool -K eth1 gro on") {
		t.Errorf("fix = %q, expected it to enable GRO on eth1 through nsenter", fix)
	}
}

func TestForeignXDPProgramIsReportedWithRemedies(t *testing.T) {
	local := newVeth(t)
	testutil.Must(t, local.AttachPassProgram())
	fault := mustFindFault(t, local, xdpCheck)
	if fault.Fix != "ip link set dev eth0 xdpdrv off" || !strings.Contains(fault.Message, "the same --pin-dir") {
		t.Errorf("fault = %+v, expected a command that detaches the program, and a hint about --pin-dir", fault)
	}
}
