package bench

import (
	"net/netip"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The benchmarks with real traffic put the client in the /24 of balancerAddress, and the backends in a second /24.
var (
	balancerAddress = netip.MustParseAddrPort("192.0.2.2:80")
	backendAddress  = netip.MustParseAddrPort("198.51.100.2:80")
)

// buildLbctl builds the binary in a temporary directory of b, and returns its path.
func buildLbctl(b *testing.B) string {
	path := filepath.Join(b.TempDir(), "lbctl")
	if output, err := exec.Command("go", "build", "-o", path, "../cmd/lbctl").CombinedOutput(); err != nil {
		b.Fatalf("build lbctl: %v\n%s", err, output)
	}
	return path
}

func getEth0(host *netlab.Host) netlab.Interface { return netlab.Interface{Host: host, Name: "eth0"} }

// connectInterfaces creates a veth pair whose two ends, near and far, are in one /24. The far end gets farAddress, and
// the near end gets the preceding address.
func connectInterfaces(b *testing.B, near, far netlab.Interface, farAddress netip.Addr) {
	testutil.Must(b, netlab.AddVethPair(near, far, 0))
	testutil.Must(b, near.AddAddress(netip.PrefixFrom(farAddress.Prev(), 24)))
	testutil.Must(b, far.AddAddress(netip.PrefixFrom(farAddress, 24)))
}
