//go:build linux

package daemon

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/lbctl/lbctl/internal/bgp"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/eventlog"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestIPv6OnlyHostWithoutRouterIDIsRefusedBeforeAnyChange(t *testing.T) {
	host := testutil.NewHost(t)
	eth0 := netlab.Interface{Host: host, Name: "eth0"}
	testutil.Must(t, netlab.AddVethPair(eth0, netlab.Interface{Host: host, Name: "eth0-peer"}, 1500))
	testutil.Must(t, eth0.AddAddress(netip.MustParsePrefix("2001:db8::2/64")))
	settings := Config{
		Interfaces: []string{eth0.Name},
		MaxFlows:   1000,
		Socket:     filepath.Join(t.TempDir(), "socket"),
		StateDir:   filepath.Join(t.TempDir(), "state"),
		PinDir:     filepath.Join(testutil.NewBPFFS(t), "lbctl"),
		Events:     new(eventlog.Log),
		BGP: &config.BGP{
			ASN:   65001,
			Peers: []config.BGPPeer{{Address: netip.MustParseAddr("2001:db8::1"), ASN: 65000}},
		},
	}

	ctx, cancel := context.WithTimeout(t.Context(), netlab.DefaultTimeout)
	defer cancel()
	var mode xdp.Mode
	testutil.Must(t, host.RunInNamespace(func() error {
		if err := Run(ctx, settings); !errors.Is(err, bgp.ErrNoRouterID) {
			t.Errorf("got the error %v, expected %v", err, bgp.ErrNoRouterID)
		}
		link, err := xdp.FindInterface(eth0.Name)
		mode = link.Mode()
		return err
	}))

	if mode != xdp.Detached {
		t.Errorf("the refused start attached the program in mode %s", mode)
	}
	// Opening the pin directory is the step that upgrades existing maps, and it creates the directory.
	for _, path := range []string{settings.PinDir, settings.StateDir, settings.Socket} {
		if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("the refused start created %s (stat returned %v)", path, err)
		}
	}
}
