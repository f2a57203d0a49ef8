package netlab_test

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestEveryBackendServesClientAndBalancer(t *testing.T) {
	for name, config := range map[string]netlab.Config{
		"native":  {Backends: 2, RoutedBackends: 1, SecondLANBackends: 1},
		"generic": {Backends: 1, GenericXDP: true},
		"jumbo":   {Backends: 1, RoutedBackends: 1, ClientLANMTU: 9000, LANMTU: 9000},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			network := testutil.NewNetwork(t, config)
			for _, backend := range network.Backends {
				for _, family := range netlab.Families {
					expectServes(t, network.Client, backend, backend.Addr.ServerAddr(family))
					expectServes(t, network.Balancer, backend, backend.Addr.ServerAddr(family))
				}
			}
		})
	}
}

func TestBackendsServeTheVIP(t *testing.T) {
	network := testutil.NewNetwork(t, netlab.Config{Backends: 2})
	backend := network.Backends[1]
	for _, family := range netlab.Families {
		testutil.Must(t, network.Router.SetRoute(netlab.VIPs[family], backend.Addr[family]))
		expectServes(t, network.Client, backend, netlab.VIP.ServerAddr(family))
	}
}

// expectServes checks that backend answers each kind of TCP and UDP request that client sends to address.
func expectServes(t *testing.T, client, backend *netlab.Node, address netip.AddrPort) {
	t.Helper()
	conn, err := client.Connect(address)
	testutil.Must(t, err)
	defer conn.Close()
	testutil.Must(t, conn.Upload(200_000))
	testutil.Must(t, conn.Download(200_000, io.Discard))
	testutil.Must(t, conn.CheckBackend())
	message := []byte("hello")
	echo, err := conn.Echo(message)
	testutil.Must(t, err)
	if conn.Backend != backend.Name || !bytes.Equal(echo, message) {
		t.Errorf("TCP to %s: %s echoed %q, expected %s to echo %q", address, conn.Backend, echo, backend.Name, message)
	}

	flow, err := client.OpenUDPFlow(address)
	testutil.Must(t, err)
	defer flow.Close()
	name, err := flow.RoundTrip(message)
	testutil.Must(t, err)
	if name != backend.Name {
		t.Errorf("UDP to %s: %s answered, expected %s", address, name, backend.Name)
	}
}

func TestRunInNamespaceEntersAndLeaves(t *testing.T) {
	host := testutil.NewHost(t)
	first := netlab.Interface{Host: host, Name: "veth-a"}
	second := netlab.Interface{Host: host, Name: "veth-b"}
	testutil.Must(t, netlab.AddVethPair(first, second, 0))
	findInterface := func() error {
		_, err := net.InterfaceByName(first.Name)
		return err
	}
	testutil.Must(t, host.RunInNamespace(findInterface))
	if findInterface() == nil {
		t.Errorf("interface %s is visible outside RunInNamespace", first.Name)
	}
}

func TestCommandRunsInNamespaceAndIsKilledOnClose(t *testing.T) {
	host := testutil.NewHost(t)
	expected, err := os.Readlink(host.NamespacePath())
	testutil.Must(t, err)
	actual, err := host.Command(testutil.RequireProgram(t, "readlink"), "/proc/self/ns/net").Output()
	testutil.Must(t, err)
	if strings.TrimSpace(string(actual)) != expected {
		t.Errorf("the command ran in namespace %s, expected %s", actual, expected)
	}

	sleep := host.Command(testutil.RequireProgram(t, "sleep"), "20")
	testutil.Must(t, sleep.Start())
	testutil.Must(t, host.Close())
	if err := sleep.Wait(); err == nil {
		t.Error("the command ran to completion after its host was closed")
	}
}

func TestBPFFSHoldsPinsWithoutAMountPoint(t *testing.T) {
	before, err := os.ReadFile("/proc/self/mountinfo")
	testutil.Must(t, err)
	pinPath := filepath.Join(testutil.NewBPFFS(t), "map")
	after, err := os.ReadFile("/proc/self/mountinfo")
	testutil.Must(t, err)
	if !bytes.Equal(before, after) {
		t.Errorf("the mount table changed to:\n%s", after)
	}

	created, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	testutil.Must(t, err)
	testutil.Must(t, created.Pin(pinPath))
	testutil.Must(t, created.Close())
	reopened, err := ebpf.LoadPinnedMap(pinPath, nil)
	testutil.Must(t, err)
	testutil.Must(t, reopened.Close())
}
