//go:build stock

// The tests in this file need tunnel, VLAN and bonding drivers, which a developer's machine may lack, and which tests
// should not load there. Package e2e/stock runs them in a virtual machine.

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// kernelDecapBlocks are the code blocks of backendsDoc that make the kernel decapsulate every type of tunnel.
var kernelDecapBlocks = []string{"vip", "tunnel-ipv4", "tunnel-ipv6", "gue-ipv4", "gue-ipv6"}

func TestGuestTunnelDevicesDecapsulate(t *testing.T) {
	env := newTestEnv(t, netlab.Config{})
	env.mustAddDocumentedBackend(env.RoutedLAN, kernelDecapBlocks...)
	env.reuseForEachPath(encapPaths, func(env *testEnv, path forwardingPath) {
		env.expectAllTrafficTypesForwarded(path)
		env.expectTrafficClassPropagated(path)
	})
}

func TestGuestTunnelDevicesDecapsulateOnAnotherBalancer(t *testing.T) {
	env := newTestEnv(t, netlab.Config{})
	second := env.mustStartSecondBalancer()
	env.mustRunDocBlocks(second.Balancer.Host, kernelDecapBlocks...)
	env.mustServeVIPs(second.Balancer)
	// These services have no backend, so they would drop any decapsulated packet that was wrongly balanced again.
	second.mustAddTCPAndUDPServices(ipipIPv4, nil)
	env.Backends = []*netlab.Node{second.Balancer}
	env.reuseForEachPath([]forwardingPath{ipipIPv4, gueIPv4}, (*testEnv).expectAllTrafficTypesForwarded)
}

// waitForBackendConnectivity waits until the balancer's host can connect to every address of every backend.
func (env *testEnv) waitForBackendConnectivity() {
	env.t.Helper()
	for _, backend := range env.Backends {
		for _, addr := range backend.Addr {
			server := netip.AddrPortFrom(addr, sshPort)
			testutil.Must(env.t, backend.Serve(server))
			testutil.WaitUntil(env.t, fmt.Sprint("the balancer to reach ", server), func() bool {
				conn, err := env.Balancer.Connect(server)
				return err == nil && conn.Close() == nil
			})
		}
	}
}

// The VLAN IDs of backendsDoc, and the host numbers within each VLAN's subnets.
const (
	clientVLAN  = 10
	backendVLAN = 20

	routerHostNumber       = 1
	balancerHostNumber     = 2
	firstBackendHostNumber = 3
)

func getVLANAddrs(vlanID, hostNumber int) netlab.Addrs {
	return netlab.Addrs{
		netip.MustParseAddr(fmt.Sprintf("10.0.%d.%d", vlanID, hostNumber)),
		netip.MustParseAddr(fmt.Sprintf("2001:db8:%d::%d", vlanID, hostNumber)),
	}
}

// mustAddVLANDevice adds a VLAN device on parent, and returns its addresses. The device has its own MAC address,
// so the parent does not accept an untagged frame that is meant for the device.
func (env *testEnv) mustAddVLANDevice(parent netlab.Interface, vlanID, hostNumber int) netlab.Addrs {
	env.t.Helper()
	addrs := getVLANAddrs(vlanID, hostNumber)
	env.mustRunShell(parent.Host, `
		ip link add link %[1]s name vlan%[2]d address %[3]s up type vlan id %[2]d
		ip address add %[4]s/24 dev vlan%[2]d
		ip address add %[5]s/64 dev vlan%[2]d nodad`,
		parent.Name, vlanID, netlab.RandomMAC(), addrs[netlab.IPv4], addrs[netlab.IPv6])
	return addrs
}

// mustMoveToVLANs runs balancerScript, which creates the balancer's VLAN devices. It then routes the VIPs over
// clientVLAN, and moves the backends to backendVLAN.
func (env *testEnv) mustMoveToVLANs(balancerScript string) {
	env.t.Helper()
	env.mustRunShell(env.Balancer.Host, "%s", balancerScript)
	env.mustAddVLANDevice(env.LAN.Bridge, clientVLAN, routerHostNumber)
	// With VLAN offload, a veth passes the tag as metadata, which XDP cannot see.
	for _, port := range env.LAN.Ports {
		env.mustRunShell(env.Router, "ethtool -K %s txvlan off", port.Name)
	}
	for i, backend := range env.Backends {
		backend.Addr = env.mustAddVLANDevice(backend.Eth0, backendVLAN, firstBackendHostNumber+i)
	}
	tunnelSources := getVLANAddrs(backendVLAN, balancerHostNumber)
	env.mustEnableDecapFrom(env.Backends, tunnelSources[netlab.IPv4], tunnelSources[netlab.IPv6])
	for _, nextHop := range getVLANAddrs(clientVLAN, balancerHostNumber) {
		env.mustRouteVIPs(nextHop)
	}
	env.waitForBackendConnectivity()
}

func TestGuestVLANs(t *testing.T) {
	env := newTestEnv(t, netlab.Config{Backends: 2})
	env.mustMoveToVLANs(getBackendsDocScript(t, "vlan"))
	env.reuseForEachPath(sameFamilyDSRPaths, (*testEnv).expectAllTrafficTypesForwarded)
}

// newBondedEnv returns an environment whose daemon runs on the bond of backendsDoc, with the given bonding mode.
func newBondedEnv(t *testing.T, bondMode string) *testEnv {
	t.Helper()
	env := newStoppedEnv(t, netlab.Config{Backends: 2})
	eth1 := netlab.Interface{Host: env.Balancer.Host, Name: "eth1"}
	secondPort, err := env.LAN.AddUnaddressedInterface(eth1, netlab.NativeXDP)
	testutil.Must(t, err)
	// Bonding modes other than these two need a matching bond on the switch, which is the router here.
	if bondMode != "active-backup" && bondMode != "balance-tlb" {
		env.mustRunShell(env.Router, `
			ip link add trunk type bond mode %s miimon 100 xmit_hash_policy layer3+4
			for port in %s %s; do ip link set $port down nomaster; ip link set $port master trunk; done
			ip link set trunk up master %s`,
			bondMode, env.LAN.Ports[0].Name, secondPort.Name, env.LAN.Bridge.Name)
	}
	bondScript := strings.Replace(getBackendsDocScript(t, "bond"), "active-backup", bondMode, 1)
	env.mustRunShell(env.Balancer.Host, "ip address flush dev eth0\n%s", bondScript)
	env.interfaces = []string{"bond0"}
	env.mustStartDaemon()
	return env
}

func TestGuestBondsForwardAndFailOver(t *testing.T) {
	for _, test := range []struct {
		bondMode, xdpMode string
		path              forwardingPath
	}{
		{"active-backup", "native", l2IPv4},
		{"802.3ad", "native", gueIPv6},
		{"balance-xor", "native", ipipIPv4},
		{"balance-tlb", "generic", l2IPv6},
	} {
		t.Run(test.bondMode, func(t *testing.T) {
			env := newBondedEnv(t, test.bondMode)
			env.expectXDPMode(test.xdpMode)
			env.mustEnableDecap(env.Backends...)
			env.waitForBackendConnectivity()
			env.expectAllTrafficTypesForwarded(test.path)

			conns := env.mustOpenConnections(test.path.vipFamily, 20)
			env.mustRunShell(env.Router, "ip link set %s down", env.LAN.Ports[0].Name)
			env.expectConnectionsAlive(conns)
			env.expectEvenDistribution(test.path.vipFamily, env.Backends)
		})
	}
}

func TestGuestVLANsOnBond(t *testing.T) {
	env := newBondedEnv(t, "active-backup")
	env.mustMoveToVLANs(strings.ReplaceAll(getBackendsDocScript(t, "vlan"), "eth0", "bond0"))
	env.reuseForEachPath([]forwardingPath{l2IPv6, ipipIPv4}, (*testEnv).expectAllTrafficTypesForwarded)

	// A restarted daemon must recognize its program on the bond, and unload must detach it from the bond's member
	// interfaces.
	conns := env.mustOpenConnections(netlab.IPv4, 20)
	env.mustRestartDaemon()
	env.expectConnectionsAlive(conns)
	env.mustStopDaemon()
	env.mustRun("unload")
	env.expectUnloaded()
}

func TestGuestDoctorFixesVLANOffload(t *testing.T) {
	env := newStoppedEnv(t, netlab.Config{})
	doctor := doctorRunner{testEnv: env, flags: "--interface eth0"}
	doctor.expectNoProblem()
	env.mustAddVLANDevice(env.Balancer.Eth0, clientVLAN, balancerHostNumber)
	finding := doctor.waitForOnlyProblem(api.Fault, "offloads", "VLAN tags")
	// The fix enters the router's namespace with nsenter, but the guest has only BusyBox's limited version.
	_, ethtoolArgs, _ := strings.Cut(finding.Fix, "ethtool")
	env.mustRunShell(env.Router, "ethtool%s", ethtoolArgs)
	doctor.expectNoProblem()
}
