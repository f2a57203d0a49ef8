package mesh

// This file defines the values on which all releases in a cluster must agree; protocol_test.go pins them. The only
// other such value is a member's name in memberlist, which is its listen address as text. Members carry no metadata.

import (
	"encoding/binary"
	"io"
	"net/netip"
)

// These HKDF labels derive one key for each purpose from the shared key.
const (
	gossipKeyLabel = "lbctl mesh membership"
	tlsKeyLabel    = "lbctl mesh identity"
)

// streamAccepted is the only data that travels from the receiver of a stream to its sender. The receiver sends it when
// it is ready to read.
const streamAccepted = "\x01"

// A connectionType identifies the protocol of a TLS connection. A node closes a connection of an unknown type.
type connectionType uint8

const (
	membershipConnection connectionType = 1 // memberlist's exchange of state, or its probe over TCP
	streamConnection     connectionType = 2 // a stream for the [Handler]
)

// A connectionHeader is the first data that the client sends inside TLS. It is encoded in network byte order, without
// field names or padding.
type connectionHeader struct {
	Type connectionType
	// IP and Port are the client's listen address. An IPv4 address is mapped to IPv6.
	IP   [16]byte
	Port uint16
}

func writeConnectionHeader(w io.Writer, connType connectionType, client netip.AddrPort) error {
	header := connectionHeader{Type: connType, IP: client.Addr().As16(), Port: client.Port()}
	return binary.Write(w, binary.BigEndian, header)
}

func readConnectionHeader(r io.Reader) (connType connectionType, client netip.AddrPort, err error) {
	var header connectionHeader
	if err := binary.Read(r, binary.BigEndian, &header); err != nil {
		return 0, netip.AddrPort{}, err
	}
	return header.Type, netip.AddrPortFrom(netip.AddrFrom16(header.IP).Unmap(), header.Port), nil
}
