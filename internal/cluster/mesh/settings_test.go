package mesh

import (
	"encoding/base64"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/testutil"
)

var (
	clusterKey   = base64.StdEncoding.EncodeToString([]byte("0123456789abcdef0123456789abcdef"))
	differentKey = base64.StdEncoding.EncodeToString([]byte("fedcba9876543210fedcba9876543210"))
)

func mustWriteKeyFile(t *testing.T, content string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "cluster.key")
	testutil.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestKeyFileMayContainWhiteSpaceAndByteOrderMark(t *testing.T) {
	for _, content := range []string{
		clusterKey,
		clusterKey + "\n",
		"\ufeff" + clusterKey + "\r\n\r\n",
		"  " + clusterKey[:20] + "\n\t" + clusterKey[20:] + " ",
	} {
		key, err := readKey(mustWriteKeyFile(t, content))
		if actual := base64.StdEncoding.EncodeToString(key[:]); err != nil || actual != clusterKey {
			t.Errorf("readKey of %q returned %s, %v; expected %s", content, actual, err, clusterKey)
		}
	}
}

func TestKeyErrorsStateCauseAndRemedy(t *testing.T) {
	const remedy = "| base64 >"
	for cause, path := range map[string]string{
		"key_file is not set": "",
		"cluster.missing":     filepath.Join(t.TempDir(), "cluster.missing"),
		"encodes 0 bytes":     mustWriteKeyFile(t, "\n"),
		"encodes 3 bytes":     mustWriteKeyFile(t, "YWJj"),
		"is not base64":       mustWriteKeyFile(t, "a plain password!"),
	} {
		_, err := readKey(path)
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), remedy) {
			t.Errorf("readKey returned %v, expected an error with %q and %q", err, cause, remedy)
		}
	}
}

func TestInvalidAddressesAreRejected(t *testing.T) {
	for _, test := range []struct{ listen, peer, expected string }{
		{"0.0.0.0:7946", "192.0.2.2:7946", "invalid cluster.listen 0.0.0.0:7946"},
		{"[::]:7946", "[2001:db8::2]:7946", "invalid cluster.listen [::]:7946"},
		{"192.0.2.1:0", "192.0.2.2:7946", "invalid cluster.listen 192.0.2.1:0"},
		{"192.0.2.1:7946", "[2001:db8::2]:7946", "same IP version"},
	} {
		settings := config.Cluster{
			Listen: netip.MustParseAddrPort(test.listen),
			Peers:  []netip.AddrPort{netip.MustParseAddrPort(test.peer)},
		}
		if _, err := Start(settings, nil); err == nil || !strings.Contains(err.Error(), test.expected) {
			t.Errorf("Start(%+v) returned %v, expected an error that contains %q", settings, err, test.expected)
		}
	}
}
