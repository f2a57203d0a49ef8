package quiclb_test

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/quiclb"
)

func decodeHex(text string) []byte {
	data, _ := hex.DecodeString(text)
	return data
}

func mustGenerateID(t *testing.T, config quiclb.Config) []byte {
	t.Helper()
	generator, err := quiclb.NewGenerator(config, bytes.Clone)
	if err != nil {
		t.Fatal(err)
	}
	id, err := generator.GenerateConnectionID()
	if err != nil || len(id) != generator.ConnectionIDLen() {
		t.Fatalf("ID = %x, error = %v, expected %d bytes", id, err, generator.ConnectionIDLen())
	}
	return id
}

// The draft has two unencrypted test vectors. Its second vector lacks a digit of the nonce and has an extra digit in
// the first octet, which are corrected here.
func TestDraftVectors(t *testing.T) {
	originalReader := rand.Reader
	defer func() { rand.Reader = originalReader }()
	for configID, vector := range []struct{ server, nonce, id string }{
		{"c4605e", "4504cc4f", "07c4605e4504cc4f"},
		{"350d28b420", "03487d970b", "2a350d28b42003487d970b"},
	} {
		rand.Reader = bytes.NewReader(decodeHex(vector.nonce))
		config := quiclb.Config{ID: configID, ServerID: decodeHex(vector.server), NonceLength: len(vector.nonce) / 2}
		if actual := mustGenerateID(t, config); hex.EncodeToString(actual) != vector.id {
			t.Errorf("ID = %x, expected %s", actual, vector.id)
		}
	}
}

func TestIDsAreUniqueAndRouteOnlyToTheirServer(t *testing.T) {
	self := netip.MustParseAddr("2001:db8::7")
	for length := 1; length <= quiclb.MaxServerIDLength; length++ {
		config := quiclb.Config{ID: length % 7, ServerID: quiclb.ServerID(self, length)}
		id := mustGenerateID(t, config)
		if len(id) > 20 || int(id[0]&31) != len(id)-1 || bytes.Equal(id, mustGenerateID(t, config)) {
			t.Errorf("%+v: ID %x is too long, encodes a wrong length, or was generated twice", config, id)
		}
		otherServer := quiclb.Config{ID: config.ID, ServerID: quiclb.ServerID(self.Next(), length)}
		otherConfig := quiclb.Config{ID: (config.ID + 1) % 7, ServerID: config.ServerID}
		if !config.Routes(id) || config.Routes(id[:length]) || otherServer.Routes(id) || otherConfig.Routes(id) {
			t.Errorf("ID %x must route only with its own config and server ID, and only if it is complete", id)
		}
	}
}

func TestBadConfigsAreRefused(t *testing.T) {
	for cause, config := range map[string]quiclb.Config{
		"config ID 7":           {ID: 7, ServerID: []byte{1}},
		"server ID of 0 bytes":  {},
		"server ID of 16 bytes": {ServerID: make([]byte, 16)},
		"nonce of 3 bytes":      {ServerID: []byte{1}, NonceLength: 3},
		"from 4 to 18":          {ServerID: []byte{1}, NonceLength: 19},
	} {
		if _, err := quiclb.NewGenerator(config, bytes.Clone); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("error = %v, expected it to contain %q", err, cause)
		}
	}
}
