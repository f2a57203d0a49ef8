package testutil

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
)

// An FRR is a running FRR that installs BGP routes in its host's routing table, with ECMP.
type FRR struct {
	t    testing.TB
	host *netlab.Host
	dir  string
}

const frrConfig = `
router bgp %d
 bgp router-id 10.255.255.1
 no bgp ebgp-requires-policy
 bgp graceful-restart
 bgp bestpath as-path multipath-relax
`

const frrNeighbor = `
 neighbor PEER remote-as %d
 neighbor PEER passive
 %s
 address-family ipv6 unicast
  neighbor PEER activate
 exit-address-family
`

// StartFRR runs FRR on router until the test ends. In a neighbor's Options, PEER is replaced by the neighbor's address.
func StartFRR(t testing.TB, router *netlab.Host, neighbors ...Neighbor) *FRR {
	t.Helper()
	var config strings.Builder
	fmt.Fprintf(&config, frrConfig, RouterASN)
	for _, n := range neighbors {
		if n.BFD {
			n.Options += "\n neighbor PEER bfd"
		}
		config.WriteString(strings.ReplaceAll(fmt.Sprintf(frrNeighbor, n.ASN, n.Options), "PEER", n.Address.String()))
	}
	f := &FRR{t, router, newSocketDir(t)}
	Must(t, os.Chmod(f.dir, 0o777)) // The daemons drop their privileges to the user frr.
	Must(t, router.SetSysctls(netlab.FiveTupleECMP))
	f.startDaemon("zebra", "")
	f.startDaemon("bfdd", "", "--bfdctl", filepath.Join(f.dir, "bfdd.sock"))
	f.startDaemon("bgpd", config.String())
	return f
}

func (f *FRR) startDaemon(daemon, config string, flags ...string) {
	f.t.Helper()
	path := filepath.Join(f.dir, daemon)
	Must(f.t, os.WriteFile(path+".conf", []byte(config), 0o644))
	RequireProgram(f.t, "vtysh")
	StartBackground(f.t, f.host.Command(RequireProgram(f.t, "/usr/lib/frr/"+daemon), append(flags,
		"--config_file", path+".conf", "--pid_file", path+".pid", "--socket", filepath.Join(f.dir, "zserv.api"),
		"--vty_socket", f.dir, "--vty_port", "0", "--log", "stdout")...))
	WaitUntil(f.t, daemon+" to start", func() bool {
		return f.newVtyshCommand("--daemon", daemon, "--command", "show version").Run() == nil
	})
}

func (f *FRR) newVtyshCommand(args ...string) *netlab.Cmd {
	return f.host.Command("vtysh", append(args, "--vty_socket", f.dir)...)
}

// RunCommand returns the output of a vtysh command.
func (f *FRR) RunCommand(command string) string {
	f.t.Helper()
	out, err := f.newVtyshCommand("--command", command).Output()
	Must(f.t, err)
	return string(out)
}
