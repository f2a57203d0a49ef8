package mesh

// The code of release 0.1.0 produced the expected values in this file. If one changes, nodes of different releases
// cannot form a cluster.

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

func TestDerivedKeysMatchRelease(t *testing.T) {
	const (
		expectedGossipKey    = "c86d667b8108ecf53ea784e360cb0f7e9900ea50c06d6a2a72547f7fc6c29ae5"
		expectedTLSPublicKey = "ee11f68e9f05d0af88e9f691155e6df30ba822783f1e983506a64dbe506419bd"
	)
	key, err := readKey(mustWriteKeyFile(t, clusterKey))
	testutil.Must(t, err)

	gossipKey, err := key.deriveKey(gossipKeyLabel)
	testutil.Must(t, err)
	if actual := hex.EncodeToString(gossipKey); actual != expectedGossipKey {
		t.Errorf("the gossip key is %s, expected %s", actual, expectedGossipKey)
	}

	tlsConfig, err := key.buildTLSConfig()
	testutil.Must(t, err)
	publicKey := tlsConfig.Certificates[0].PrivateKey.(ed25519.PrivateKey).Public().(ed25519.PublicKey)
	if actual := hex.EncodeToString(publicKey); actual != expectedTLSPublicKey {
		t.Errorf("the TLS public key is %s, expected %s", actual, expectedTLSPublicKey)
	}
}

func TestConnectionHeaderMatchesRelease(t *testing.T) {
	for _, test := range []struct {
		connType connectionType
		client   netip.AddrPort
		expected string
	}{
		{streamConnection, netip.MustParseAddrPort("192.0.2.1:7946"), "0200000000000000000000ffffc00002011f0a"},
		{membershipConnection, netip.MustParseAddrPort("[2001:db8::1]:7946"), "0120010db80000000000000000000000011f0a"},
	} {
		var header bytes.Buffer
		testutil.Must(t, writeConnectionHeader(&header, test.connType, test.client))
		if actual := hex.EncodeToString(header.Bytes()); actual != test.expected {
			t.Errorf("the header of %v is %s, expected %s", test.client, actual, test.expected)
		}
		connType, client, err := readConnectionHeader(&header)
		testutil.Must(t, err)
		if connType != test.connType || client != test.client {
			t.Errorf("read type %d from %v, expected type %d from %v", connType, client, test.connType, test.client)
		}
	}
}

func TestStreamAcknowledgmentMatchesRelease(t *testing.T) {
	if actual := hex.EncodeToString([]byte(streamAccepted)); actual != "01" {
		t.Errorf("streamAccepted is %s, expected 01", actual)
	}
}

func TestMemberNameMatchesRelease(t *testing.T) {
	const expected = "[2001:db8::1]:7946"
	mesh := &Mesh{transport: &transport{localAddress: netip.MustParseAddrPort(expected)}}
	if actual := mesh.buildMemberlistConfig(nil).Name; actual != expected {
		t.Errorf("the member name is %q, expected %q", actual, expected)
	}
}
