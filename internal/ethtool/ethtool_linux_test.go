package ethtool_test

import (
	"errors"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/ethtool"
	"github.com/lbctl/lbctl/internal/testutil"
)

const txChecksumFeature = "tx-checksum-ip-generic"

func TestDisableTxChecksumChangesOnlyThatInterface(t *testing.T) {
	host := testutil.NewHost(t)
	veth := netlink.NewVeth(netlink.LinkAttrs{Name: "veth-a"})
	veth.PeerName = "veth-b"
	testutil.Must(t, host.Netlink.LinkAdd(veth))
	testutil.Must(t, host.RunInNamespace(func() error { return ethtool.DisableTxChecksum("veth-a") }))

	for name, expected := range map[string]bool{"veth-a": false, "veth-b": true} {
		var features map[string]bool
		testutil.Must(t, host.RunInNamespace(func() (err error) {
			features, err = ethtool.ReadFeatures(name)
			return err
		}))
		if actual, isKnown := features[txChecksumFeature]; !isKnown || actual != expected {
			t.Errorf("%s: features = %v, expected %s to be %t", name, features, txChecksumFeature, expected)
		}
	}
}

func TestMissingInterfaceIsAnError(t *testing.T) {
	err := testutil.NewHost(t).RunInNamespace(func() error {
		_, err := ethtool.ReadFeatures("missing")
		return err
	})
	if !errors.Is(err, unix.ENODEV) {
		t.Errorf("error = %v, expected ENODEV", err)
	}
}
