package bgp

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestInvalidSettingsAreRejected(t *testing.T) {
	withPeer := func(peer config.BGPPeer) config.BGP {
		return config.BGP{RouterID: netip.MustParseAddr("192.0.2.1"), Peers: []config.BGPPeer{peer}}
	}
	for expected, settings := range map[string]config.BGP{
		"set bgp.router_id":      {},
		"remove bfd or multihop": withPeer(config.BGPPeer{BFD: true, Multihop: 2}),
		"read password_file":     withPeer(config.BGPPeer{PasswordFile: filepath.Join(t.TempDir(), "missing")}),
		"contains 0 bytes":       withPeer(config.BGPPeer{PasswordFile: os.DevNull}),
	} {
		_, startErr := Start(settings, Options{})
		checkErr := CheckSettings(settings, netip.Addr{})
		for function, err := range map[string]error{"Start": startErr, "CheckSettings": checkErr} {
			if err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("%s returned %v, expected an error that contains %q", function, err, expected)
			}
		}
	}
}

func TestIPv6OnlyHostRequiresRouterID(t *testing.T) {
	settings := config.BGP{
		NextHopIPv6: netip.MustParseAddr("2001:db8::2"),
		Peers:       []config.BGPPeer{{Address: netip.MustParseAddr("2001:db8::1")}},
	}
	if err := CheckSettings(settings, netip.Addr{}); !errors.Is(err, ErrNoRouterID) {
		t.Errorf("CheckSettings returned %v, expected ErrNoRouterID", err)
	}
	settings.RouterID = netip.MustParseAddr("10.0.0.7")
	testutil.Must(t, CheckSettings(settings, netip.Addr{}))
}

func TestRouterIDPrecedence(t *testing.T) {
	routerID := netip.MustParseAddr("10.0.0.7")
	nextHop := netip.MustParseAddr("192.0.2.2")
	hostAddress := netip.MustParseAddr("192.0.2.3")
	for expected, settings := range map[netip.Addr]config.BGP{
		routerID:    {RouterID: routerID, NextHopIPv4: nextHop},
		nextHop:     {NextHopIPv4: nextHop},
		hostAddress: {},
	} {
		if actual, err := resolveRouterID(settings, hostAddress); err != nil || actual != expected {
			t.Errorf("resolveRouterID returned %v, %v; expected %v", actual, err, expected)
		}
	}
}
