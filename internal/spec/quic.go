package spec

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"strings"

	"github.com/lbctl/lbctl/quiclb"
)

// A ServerID identifies a backend in QUIC-LB connection IDs. It is in lower-case hexadecimal.
type ServerID string

// UnmarshalText implements [encoding.TextUnmarshaler]. It accepts a 0x prefix, and colons
// between the bytes.
func (id *ServerID) UnmarshalText(text []byte) error {
	digits := strings.ReplaceAll(strings.TrimPrefix(strings.ToLower(string(text)), "0x"), ":", "")
	if decoded, err := hex.DecodeString(digits); err != nil || len(decoded) > quiclb.MaxServerIDLength {
		return invalidErrorf(
			"%.60q is not a server ID; specify up to %d bytes of two hex digits each, such as 0000002a",
			text, quiclb.MaxServerIDLength)
	}
	*id = ServerID(digits)
	return nil
}

// IDLength returns the length of each QUIC server ID in bytes, with the default applied.
func (s Settings) IDLength() int {
	return cmp.Or(s.ServerIDLength, quiclb.DefaultServerIDLength)
}

// QUICRoute returns the config ID and the server ID in the connection IDs that route to backend.
func (s Settings) QUICRoute(backend Backend) quiclb.Config {
	serverID, _ := hex.DecodeString(string(backend.ServerID)) // UnmarshalText has validated the digits.
	if len(serverID) == 0 {
		serverID = quiclb.ServerID(backend.Address.Addr, s.IDLength())
	}
	return quiclb.Config{ID: s.QUICConfig, ServerID: serverID}
}

// LostRoutes returns the backends whose existing QUIC connection IDs stop routing to them when the service next
// replaces s. It ignores the backends that next does not have.
func (s Service) LostRoutes(next Service) []Endpoint {
	if s.Affinity != ByQUIC {
		return nil
	}
	var lost []Endpoint
	for _, backend := range s.Backends {
		i, retained := next.Find(backend.Address)
		if !retained {
			continue
		}
		before := s.QUICRoute(backend)
		after := next.QUICRoute(next.Backends[i])
		if next.Affinity != ByQUIC || before.ID != after.ID || !bytes.Equal(before.ServerID, after.ServerID) {
			lost = append(lost, backend.Address)
		}
	}
	return lost
}

func validateQUICSettings(s Settings) error {
	switch {
	case s.QUICConfig < 0 || s.QUICConfig > quiclb.MaxConfigID:
		return FieldErrorf("quic_config", "%d is out of range; specify the servers' config ID, from 0 to %d",
			s.QUICConfig, quiclb.MaxConfigID)
	case s.ServerIDLength < 0 || s.ServerIDLength > quiclb.MaxServerIDLength:
		return FieldErrorf("server_id_length", "%d is out of range; specify from 1 to %d bytes",
			s.ServerIDLength, quiclb.MaxServerIDLength)
	}
	return nil
}

func (s Service) validateServerIDs() error {
	if s.Affinity != ByQUIC {
		return nil
	}
	if s.Address.Protocol != UDP {
		return FieldErrorf("affinity", "QUIC runs over UDP; end the service's address in /udp, or use affinity flow")
	}
	backendByServerID := make(map[string]Endpoint, len(s.Backends))
	for _, backend := range s.Backends {
		serverID := s.QUICRoute(backend).ServerID
		if length := s.IDLength(); len(serverID) != length {
			return backendErrorf(backend.Address,
				"server_id %x is not %d bytes long; change its length, or the service's server_id_length",
				serverID, length)
		}
		if other, inUse := backendByServerID[string(serverID)]; inUse {
			return backendErrorf(backend.Address, "server ID %x is also used by %s; specify a unique server_id",
				serverID, other)
		}
		backendByServerID[string(serverID)] = backend.Address
	}
	return nil
}
