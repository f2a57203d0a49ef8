package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The spec is the configuration of services and backends that the daemon stores on disk. The host file is the daemon's
// YAML configuration file.

const (
	installDoc  = "docs/install.md"
	bgpPassword = "test-password"
)

// mustRunInstallDocBlock runs the named shell code block of installDoc in the container.
func (env systemdEnv) mustRunInstallDocBlock(blockName string) string {
	env.t.Helper()
	return env.mustRunInContainer(getCodeBlocks(env.t, installDoc, "sh "+blockName))
}

// A packageManager has the shell commands that manage the package of one format.
type packageManager struct {
	program string
	// reinstallCommand installs the same version again, which runs the package's scripts as an upgrade does.
	reinstallCommand, removeCommand string
	// purgeCommand deletes the stored spec as well as the package. It is empty if the format has no such operation.
	purgeCommand string
}

func TestPackageInstallUpgradeAndRemoval(t *testing.T) {
	t.Parallel()
	for format, manager := range map[string]packageManager{
		"deb": {
			program:          "dpkg",
			reinstallCommand: "dpkg --install dist/*_$(dpkg --print-architecture).deb",
			removeCommand:    "dpkg --remove lbctl",
			purgeCommand:     "dpkg --purge lbctl",
		},
		"rpm": {
			program:          "rpm",
			reinstallCommand: "rpm --reinstall dist/*.$(uname -m).rpm",
			removeCommand:    "rpm --erase lbctl",
		},
	} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			env := newSystemdEnv(t, netlab.Config{Backends: 3})
			testutil.RequireProgram(t, manager.program)
			expectMatch(t, env.mustRunInstallDocBlock(format), "systemctl enable --now lbctl")
			env.expectUnconfiguredUnitStaysOff(manager)
			env.mustRunInstallDocBlock("start")
			env.expectUpgradeKeepsConnections(manager)
			env.expectRemovalKeepsOnlyConfiguration(manager)
		})
	}
}

func (env systemdEnv) expectUnconfiguredUnitStaysOff(manager packageManager) {
	env.mustRunInContainer(manager.reinstallCommand)
	env.expectUnitProperty("ActiveState", "inactive")
	env.expectUnitProperty("UnitFileState", "disabled")
	if _, err := env.runInContainer("systemctl start lbctl"); err == nil {
		env.t.Fatal("the unit started without a configuration file")
	}
	if warnings := env.mustRunInContainer("systemd-analyze verify --man=no lbctl.service"); warnings != "" {
		env.t.Errorf("systemd-analyze verify: %s", warnings)
	}
}

func (env systemdEnv) expectUpgradeKeepsConnections(manager packageManager) {
	conns := env.mustCreateAdoptingSlots()
	stateBefore := env.describeState()
	startTimeBefore := env.getStatus().Started
	env.expectNoDisruptionDuring(func() { env.mustRunInContainer(manager.reinstallCommand) })
	if !env.getStatus().Started.After(startTimeBefore) {
		env.t.Error("the upgrade did not restart the daemon")
	}
	env.expectUnitProperty("UnitFileState", "enabled")
	env.expectState(stateBefore)
	env.expectConnectionsAlive(conns)

	// If the new daemon fails to start, forwarding continues, and systemd retries until the cause is fixed.
	env.mustRunInContainer("echo 'no_such_key: 1' >>/etc/lbctl/lbctl.yaml")
	env.expectNoDisruptionDuring(func() {
		expectMatch(env.t, env.mustRunInContainer(manager.reinstallCommand), "did not start")
	})
	env.mustRunInContainer("sed -i /no_such_key/d /etc/lbctl/lbctl.yaml")
	env.waitForUnitProperty("SubState", "running")
}

func (env systemdEnv) expectRemovalKeepsOnlyConfiguration(manager packageManager) {
	env.mustRunInContainer(manager.removeCommand)
	env.expectUnitProperty("ActiveState", "inactive")
	if env.hasXDPProgram(env.Balancer.Eth0) {
		env.t.Error("the XDP program is attached after the removal")
	}
	for path, shouldExist := range map[string]bool{
		"/usr/bin/lbctl": false, "/sys/fs/bpf/lbctl": false,
		"/var/lib/lbctl/services": true, "/etc/lbctl/lbctl.yaml": true,
	} {
		if exists := env.hasFile(path); exists != shouldExist {
			env.t.Errorf("%s exists after the removal: %t, expected %t", path, exists, shouldExist)
		}
	}
	if manager.purgeCommand == "" {
		return
	}
	env.mustRunInContainer(manager.purgeCommand)
	if env.hasFile("/var/lib/lbctl") {
		env.t.Error("/var/lib/lbctl exists after the purge")
	}
}

func TestPackageRemovalOnBackendExplainsHowToDetachDecap(t *testing.T) {
	t.Parallel()
	env := newSystemdEnv(t, netlab.Config{})
	testutil.RequireProgram(t, "dpkg")
	env.mustRunInstallDocBlock("deb")
	env.mustRunInContainer("lbctl decap --interface eth0 --from 192.0.2.9")
	output := env.mustRunInContainer("dpkg --remove lbctl")
	match := regexp.MustCompile(`'(rm .*)'`).FindStringSubmatch(output)
	if match == nil || !env.hasXDPProgram(env.Balancer.Eth0) {
		t.Fatalf("expected the decap program to stay attached, and a command that removes it; output:\n%s", output)
	}
	env.mustRunInContainer(match[1])
	testutil.WaitUntil(t, "the decap program to be detached", func() bool {
		return !env.hasXDPProgram(env.Balancer.Eth0)
	})
}

func TestInstallDocWorksInEveryMode(t *testing.T) {
	t.Parallel()
	env := newSystemdEnv(t, netlab.Config{})
	env.mustRunInstallDocBlock("archive")
	env.mustRunInstallDocBlock("start")
	env.mustRunShell(env.Router, "ip route delete %s\n%s", netlab.VIPs[netlab.IPv4],
		getCodeBlocks(t, installDoc, "sh route"))

	// The order of creation gives the backends the addresses that installDoc uses.
	var l2Backends, tunnelBackends, natBackends []*netlab.Node
	for range 2 {
		l2Backends = append(l2Backends, env.mustAddDocumentedBackend(env.LAN, "vip"))
		tunnelBackends = append(tunnelBackends, env.mustAddDocumentedBackend(env.RoutedLAN, "vip", "decap", "mss"))
	}
	for _, name := range []string{"nat1", "nat2"} {
		node := env.mustAddNode(name, env.RoutedLAN, netlab.PlainVeth)
		testutil.Must(t, node.Serve(node.Addr.ServerAddr(netlab.IPv4)))
		natBackends = append(natBackends, node)
	}
	for mode, backends := range map[string][]*netlab.Node{
		"l2": l2Backends, "ipip": tunnelBackends, "gue": tunnelBackends, "nat": natBackends,
	} {
		env.mustRunInstallDocBlock(mode)
		env.waitForHealthy(backends...)
		env.expectEvenDistribution(netlab.IPv4, backends)
		env.mustRun("service", "remove", webService)
	}

	env.mustRunInstallDocBlock("l2")
	env.waitForHealthy(l2Backends...)
	env.mustRunInstallDocBlock("file")
	env.mustRunInContainer("systemctl kill --signal KILL lbctl")
	env.waitForUnitProperty("NRestarts", "1")
	env.waitForUnitProperty("SubState", "running")
	env.waitForHealthy(l2Backends...)
	env.mustRunInstallDocBlock("stop")
	if env.hasXDPProgram(env.Balancer.Eth0) {
		t.Error("the XDP program is attached after the documented stop")
	}
}

// Every setting of the example host file is uncommented, so that each feature runs under the unit's sandboxing.
func TestExampleConfigWorksInUnitSandbox(t *testing.T) {
	t.Parallel()
	env := newSystemdEnv(t, netlab.Config{})
	testutil.RequireProgram(t, "rpm")
	testutil.RequireProgram(t, "curl")
	env.mustRunInstallDocBlock("rpm")
	env.mustStartBIRDWithPassword()
	env.mustRunInContainer(`sed -E 's/^#([a-z]|  )/\1/' /usr/share/lbctl/lbctl.yaml >/etc/lbctl/lbctl.yaml
		echo ` + bgpPassword + ` >/etc/lbctl/bgp.password
		head -c 32 /dev/urandom | base64 >/etc/lbctl/cluster.key
		systemctl start lbctl
		lbctl apply -f /usr/share/lbctl/services.yaml`)
	env.waitForBGPSession()
	if env.getStatus().Cluster == nil {
		t.Error("the status has no cluster section")
	}
	expectMatch(t, env.mustRunInContainer("curl "+curlFlags+" "+httpBaseURL+"/metrics"), `lbctl_\w+\{.*"dns"`)
	modes := env.mustRunInContainer("stat --format %a /run/lbctl/lbctl.sock /var/lib/lbctl /etc/lbctl")
	expectMatch(t, modes, `^600\n700\n700\n$`)
}

// mustStartBIRDWithPassword starts BIRD on the router, with a TCP MD5 password for the balancer's session.
func (env *testEnv) mustStartBIRDWithPassword() {
	env.t.Helper()
	testutil.StartBIRD(env.t, env.Router, "", testutil.Neighbor{
		Address: env.Balancer.Addr[netlab.IPv4],
		ASN:     testutil.BalancerASN,
		Options: fmt.Sprintf("password %q;", bgpPassword),
	})
}

// getUnitBoundingSet returns the CapabilityBoundingSet of the packaged systemd unit, in the syntax of setpriv.
func getUnitBoundingSet(t *testing.T) string {
	t.Helper()
	unit := mustReadFile(t, "../packaging/lbctl.service")
	capabilities := regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.*)`).FindStringSubmatch(unit)[1]
	changes := []string{"-all"}
	for name := range strings.FieldsSeq(capabilities) {
		changes = append(changes, "+"+strings.ToLower(strings.TrimPrefix(name, "CAP_")))
	}
	return strings.Join(changes, ",")
}

func TestUnitCapabilitiesAreSufficient(t *testing.T) {
	t.Parallel()
	env := newStoppedEnv(t, netlab.Config{Backends: 3})
	balancerAddr := env.Balancer.Addr[netlab.IPv4]
	env.useBinary(wrapWithCapabilities(t, lbctlBinary, getUnitBoundingSet(t)))
	env.mustStartBIRDWithPassword()
	hostFile := mustWriteTempFile(t, "lbctl.yaml",
		fmt.Sprintf("bgp: {asn: %d, listen: '%s:179', peers: [{address: %s, asn: %d, password: %s}]}",
			testutil.BalancerASN, balancerAddr, env.LAN.Gateway[netlab.IPv4], testutil.RouterASN, bgpPassword))
	env.daemonFlags = []string{"--config", hostFile}
	env.mustStartDaemon()

	env.mustAddWebService(l2IPv4, "tcp", env.Backends[:2], "--health", "http")
	env.waitForHealthy(env.Backends[:2]...)
	testutil.WaitForNextHops(t, env.Router, netlab.VIP[netlab.IPv4], balancerAddr)
	conns := env.mustOpenConnections(netlab.IPv4, 100)
	env.mustRun("backend", "add", webService, env.getBackendIPv4(2))
	env.waitForHealthy(env.Backends...)
	conns = append(conns, env.mustOpenConnections(netlab.IPv4, 100)...)

	// The first restart reuses the flow table, and the second resizes it.
	for _, maxFlows := range []int{100_000, 30_000} {
		env.daemonFlags = []string{"--config", hostFile, "--max-flows", fmt.Sprint(maxFlows)}
		env.mustRestartDaemon()
		if actual := env.getStatus().MaxFlows; actual != maxFlows {
			t.Errorf("max flows = %d, expected %d", actual, maxFlows)
		}
		env.expectConnectionsAlive(conns)
	}
	env.mustAddService(getServiceAddress(netlab.IPv4, "udp"), l2IPv4, env.Backends)
	env.expectFragmentsForwarded(netlab.IPv4)
}
