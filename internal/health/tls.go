package health

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/textfile"
)

// startTLS performs a TLS handshake on conn. An error gives the cause and a remedy.
func (p *networkProber) startTLS(conn net.Conn, target Target) (*tls.Conn, error) {
	config := &tls.Config{
		ServerName:         (&url.URL{Host: target.getAuthority()}).Hostname(),
		InsecureSkipVerify: target.Check.Insecure,
	}
	if target.Check.Type == spec.GRPCCheck {
		config.NextProtos = []string{"h2"}
	}
	if target.Check.CAFile != "" {
		rootCAs, err := p.caFiles.loadCertPool(target.Check.CAFile)
		if err != nil {
			return nil, fmt.Errorf("load the check's ca_file: %w; "+
				"store the CA certificate in PEM format at that path on the balancer", err)
		}
		config.RootCAs = rootCAs
	}
	tlsConn := tls.Client(conn, config)
	if err := tlsConn.Handshake(); err != nil {
		return nil, explainHandshakeError(target, config.ServerName, err)
	}
	return tlsConn, nil
}

func explainHandshakeError(target Target, serverName string, err error) error {
	verificationErr, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok {
		return explainProtocolError(target, "TLS handshake", err)
	}
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return fmt.Errorf("the server's certificate is not valid for %s: "+
			"set the check's host to a name in the certificate, or set insecure", serverName)
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return errors.New("the server's certificate is signed by an unknown authority: " +
			"set the check's ca_file, or set insecure")
	}
	return fmt.Errorf("the server's certificate is invalid: %s; replace it, or set insecure in the check",
		quoteTruncated(verificationErr.Err.Error()))
}

// A caFileCache keeps the parsed certificates of each CA file until the file's modification time or size changes.
// The zero value is an empty cache. It is safe for concurrent use.
type caFileCache struct {
	mu      sync.Mutex
	entries map[string]caFileEntry
}

type caFileEntry struct {
	modTime  time.Time
	size     int64
	certPool *x509.CertPool
}

func (c *caFileCache) loadCertPool(path string) (*x509.CertPool, error) {
	const maxFileSize = 16 << 20
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", path, maxFileSize>>20)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry := c.entries[path]; entry.modTime.Equal(info.ModTime()) && entry.size == info.Size() {
		return entry.certPool, nil
	}
	content, err := textfile.ReadFile(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	certPool := x509.NewCertPool()
	if !certPool.AppendCertsFromPEM(content) {
		return nil, fmt.Errorf("%s contains no certificate", path)
	}
	if c.entries == nil {
		c.entries = map[string]caFileEntry{}
	}
	c.entries[path] = caFileEntry{modTime: info.ModTime(), size: info.Size(), certPool: certPool}
	return certPool, nil
}
