package config_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// bgpHeader is a valid host file (the daemon's own configuration) of four lines. Text appended to it
// starts on line 5.
const bgpHeader = "bgp:\n  asn: 4200000000\n  peers:\n    - {address: 10.0.0.1, asn: 65000, password: ' 007 '}\n"

func parseHost(t *testing.T, text string) (config.Host, error) {
	path := filepath.Join(t.TempDir(), "host.yaml")
	testutil.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return config.ReadHost(path)
}

func TestHostExampleInTheManual(t *testing.T) {
	actual, err := parseHost(t, mustReadManualExample(t, "host"))
	testutil.Must(t, err)
	expected := config.Host{
		Interfaces:    []string{"eth0"},
		MaxFlows:      4_000_000,
		TunnelSources: []netip.Addr{netip.MustParseAddr("10.0.0.2")},
		NATSources:    []netip.Addr{netip.MustParseAddr("10.0.0.3"), netip.MustParseAddr("10.0.0.4")},
		HTTP:          "127.0.0.1:9100",
		Socket:        "/run/lbctl/lbctl.sock",
		StateDir:      "/var/lib/lbctl",
		PinDir:        "/sys/fs/bpf/lbctl",
		BGP: &config.BGP{
			ASN:             65001,
			Communities:     []config.Community{{Parts: [3]uint32{65000, 100}}, {Parts: [3]uint32{0xffff, 0xff01}}},
			HoldTime:        spec.Duration(9 * time.Second),
			RestartTime:     spec.Duration(15 * time.Second),
			GracefulRestart: true,
			Unhealthy:       config.Demote,
			Peers: []config.BGPPeer{{
				Address:      netip.MustParseAddr("10.0.0.1"),
				ASN:          65000,
				Port:         179,
				PasswordFile: "/etc/lbctl/bgp.password",
			}},
		},
		Cluster: &config.Cluster{
			Listen:  netip.MustParseAddrPort("10.9.0.1:7946"),
			Peers:   []netip.AddrPort{netip.MustParseAddrPort("10.9.0.2:7946")},
			KeyFile: "/etc/lbctl/cluster.key",
		},
	}
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("got      %+v %+v %+v\nexpected %+v %+v %+v",
			actual, actual.BGP, actual.Cluster, expected, expected.BGP, expected.Cluster)
	}
}

func TestBGPDefaultsCanBeOverridden(t *testing.T) {
	host, err := parseHost(t, bgpHeader+`
  graceful_restart: false
  med: 0
  unhealthy: Withdraw
  communities: [4200000000:1:2, NO_ADVERTISE, 1:30]`)
	testutil.Must(t, err)
	bgp := host.BGP
	if bgp.GracefulRestart || *bgp.MED != 0 || bgp.LocalPref != nil || bgp.Unhealthy != config.Withdraw {
		t.Errorf("got %+v, expected no graceful restart, MED 0, no local preference and withdraw", bgp)
	}
	if password := bgp.Peers[0].Password; password != " 007 " {
		t.Errorf("got password %q, expected it to keep its spaces", password)
	}
	large := bgp.Communities[0]
	wellKnown := bgp.Communities[1]
	standard := bgp.Communities[2]
	if large != (config.Community{Large: true, Parts: [3]uint32{4200000000, 1, 2}}) ||
		wellKnown.StandardValue() != 0xffffff02 || standard.StandardValue() != 1<<16|30 {
		t.Errorf("got communities %v, expected 4200000000:1:2, 65535:65282 and 1:30", bgp.Communities)
	}
}

// invalidHostFiles lists files that the parser must reject, with the line and a part of the message.
var invalidHostFiles = []struct {
	text  string
	line  int
	cause string
}{
	{"", 0, "empty"},
	{"interface: eth0", 1, `did you mean "interfaces"?`},
	{"interfaces: eth0", 1, "expected a list"},
	{"interfaces:\n- eth0\n- eth0", 3, "listed twice"},
	{"max_flows: 2M", 1, "whole number"},
	{"max_flows: -1", 1, "positive"},
	{"tunnel_sources:\n- 10.0.0.1\n- 10.0.0.2", 3, "of each family"},
	{"http: 9100", 1, ":9100 for every address"},
	{"bgp:", 1, "missing"},
	{"\nbgp: {asn: 1}", 2, `"peers" is missing`},
	{"bgp:\n  asn: 1\n  peers: []", 3, "at least one"},
	{"bgp:\n  asn: 4294967296", 2, "from 0 to 4294967295"},
	{bgpHeader + "  router_id: 2001:db8::1", 5, "the form of an IPv4 address"},
	{bgpHeader + "  next_hop_ipv6: 10.0.0.1", 5, "an IPv6 address"},
	{bgpHeader + "  hold_time: 2s", 5, "from 3s"},
	{bgpHeader + "  restart_time: 2h", 5, "to 4095s"},
	{bgpHeader + "  unhealthy: drop", 5, "not one of"},
	{bgpHeader + "  communities:\n    - 70000:1", 6, "no-export"},
	{bgpHeader + "  listen: 179", 5, "an IP address and a port"},
	{bgpHeader + "    - {address: 10.0.0.1, asn: 1}", 5, "listed twice"},
	{bgpHeader + "    - {address: 10.0.0.2}", 5, `"asn" is missing`},
	{bgpHeader + "    - address: 10.0.0.2\n      asn: 1\n      source: 2001:db8::1", 7, "the same family"},
	{bgpHeader + "    - {address: 10.0.0.2, asn: 1, password: a, password_file: /b}", 5, "only one"},
	{
		bgpHeader + "    - {address: 10.0.0.2, asn: 1, password: " + strings.Repeat("a", 81) + "}",
		5, "the limit is 80",
	},
	{"cluster:\n  listen: 10.9.0.1:7946\n  peers: []", 1, `"key_file" is missing`},
	{"cluster:\n  peers: [[2001:db8::2]:7946]", 2, "put it in quotes"},
	{"cluster:\n  listen: 10.9.0.1:1\n  key_file: /k\n  peers:\n    - 0.0.0.0:1", 5, "the peer listens on"},
}

func TestInvalidHostFileReportsLineAndCause(t *testing.T) {
	for _, test := range invalidHostFiles {
		_, err := parseHost(t, test.text)
		expectErrorAtLine(t, test.text, err, test.line, test.cause)
	}
}

func FuzzHost(f *testing.F) {
	f.Add(mustReadManualExample(f, "host"))
	for _, test := range invalidHostFiles {
		f.Add(test.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		host, err := parseHost(t, text)
		if err != nil && !strings.Contains(err.Error(), "host.yaml") {
			t.Errorf("the error %q does not name the file", err)
		}
		if err == nil && host.BGP != nil {
			testutil.Must(t, host.BGP.Validate())
		}
	})
}
