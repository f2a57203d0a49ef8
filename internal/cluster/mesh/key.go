package mesh

import (
	"bytes"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/lbctl/lbctl/internal/textfile"
)

// The sizes are in bytes.
const (
	keySize        = 32
	maxKeyFileSize = 4096
)

// keyRemedy is the advice in an error about the key. It is a format string for the path of the key file.
const keyRemedy = "create one with `(umask 077; head -c 32 /dev/urandom | base64 > %s)` and copy it to every balancer"

var errKeyMismatch = errors.New("the peer has a different cluster key; copy the same key_file to every balancer")

// A sharedKey is the secret that all nodes of a cluster hold.
type sharedKey [keySize]byte

// readKey reads a key in base64 from the file at path, ignoring white space.
func readKey(path string) (sharedKey, error) {
	if path == "" {
		const examplePath = "/etc/lbctl/cluster.key"
		return sharedKey{}, fmt.Errorf("read the cluster key: key_file is not set; "+keyRemedy, examplePath)
	}
	key, err := decodeKeyFile(path)
	if err != nil {
		return sharedKey{}, fmt.Errorf("read the cluster key: %w; "+keyRemedy, err, path)
	}
	return key, nil
}

func decodeKeyFile(path string) (sharedKey, error) {
	text, err := textfile.ReadFile(path, maxKeyFileSize)
	if err != nil {
		return sharedKey{}, err
	}
	decoded, err := base64.StdEncoding.AppendDecode(nil, bytes.Join(bytes.Fields(text), nil))
	if err != nil {
		return sharedKey{}, fmt.Errorf("%s is not base64", path)
	}
	if len(decoded) != keySize {
		return sharedKey{}, fmt.Errorf("%s encodes %d bytes, expected %d", path, len(decoded), keySize)
	}
	return sharedKey(decoded), nil
}

func (k sharedKey) deriveKey(label string) ([]byte, error) {
	return hkdf.Key(sha256.New, k[:], nil, label, keySize)
}

// buildTLSConfig returns the configuration for both the client and the server. Every node derives the same key pair
// and trusts any peer that proves possession of it, so host names and certificate lifetimes are irrelevant.
func (k sharedKey) buildTLSConfig() (*tls.Config, error) {
	seed, err := k.deriveKey(tlsKeyLabel)
	if err != nil {
		return nil, err
	}
	privateKey := ed25519.NewKeyFromSeed(seed)
	publicKey := privateKey.Public().(ed25519.PublicKey)
	var template x509.Certificate
	certificate, err := x509.CreateCertificate(rand.Reader, &template, &template, publicKey, privateKey)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: privateKey}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // VerifyConnection replaces the verification of a certificate chain.
		VerifyConnection: func(state tls.ConnectionState) error {
			if !publicKey.Equal(state.PeerCertificates[0].PublicKey) {
				return errKeyMismatch
			}
			return nil
		},
	}, nil
}
