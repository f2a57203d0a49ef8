package bgp

import (
	"context"
	"log/slog"
	"net/netip"
	"strings"

	packet "github.com/osrg/gobgp/v4/pkg/packet/bgp"
)

// A logHandler receives GoBGP's log, and forwards warnings and errors to the default logger. From the debug and info
// records it extracts why a session failed to establish, which GoBGP reports in no other way.
type logHandler struct {
	sessions *sessionTable
	// speakerDone is closed when the speaker stops, which silences GoBGP's shutdown messages.
	speakerDone <-chan struct{}
	// peer is the zero Addr unless the logger belongs to one peer.
	peer netip.Addr
}

func (h logHandler) Enabled(context.Context, slog.Level) bool {
	select {
	case <-h.speakerDone:
		return false
	default:
		return true
	}
}

func (h logHandler) WithGroup(string) slog.Handler { return h }

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		// GoBGP's logger for a peer has the peer's address in this attribute.
		if attr.Key == "Key" {
			h.peer, _ = netip.ParseAddr(attr.Value.Resolve().String())
		}
	}
	return h
}

func (h logHandler) Handle(ctx context.Context, record slog.Record) error {
	switch {
	case record.Message == "failed to connect":
		h.sessions.recordFailure(h.peer, explainConnectError(findAttribute(record, "Error").String()))
	case record.Message == "sent notification":
		h.sessions.recordFailure(h.peer, "this host rejected the session: "+formatNotification(record))
	case isOpenRejected(record):
		h.sessions.recordFailure(h.peer,
			"the router rejected the session; check that it expects this host's asn, router_id and hold_time")
	case record.Level >= slog.LevelWarn:
		record.Message = "BGP: " + record.Message
		if h.peer.IsValid() {
			record.Add("peer", h.peer)
		}
		return slog.Default().Handler().Handle(ctx, record)
	}
	return nil
}

// isOpenRejected reports whether record logs a transition from OpenConfirm to Idle, which means that the router did
// not accept this host's OPEN message.
func isOpenRejected(record slog.Record) bool {
	return record.Message == "state changed" &&
		findAttribute(record, "old").String() == packet.BGP_FSM_OPENCONFIRM.String() &&
		findAttribute(record, "new").String() == packet.BGP_FSM_IDLE.String()
}

// findAttribute returns the zero Value if record lacks key. It resolves the value, because GoBGP formats some lazily.
func findAttribute(record slog.Record, key string) slog.Value {
	for attr := range record.Attrs {
		if attr.Key == key {
			return attr.Value.Resolve()
		}
	}
	return slog.Value{}
}

// formatNotification describes the error code and subcode of the NOTIFICATION message that record logs.
func formatNotification(record slog.Record) string {
	code, _ := findAttribute(record, "Code").Any().(int64)
	subcode, _ := findAttribute(record, "Subcode").Any().(int64)
	return packet.NewNotificationErrorCode(uint8(code), uint8(subcode)).String()
}

// explainConnectError adds the likely causes to a timeout, which is how a wrong TCP MD5 password or TTL appears.
func explainConnectError(message string) string {
	if strings.HasSuffix(message, "timeout") {
		return "the connection timed out; check the address, the password, multihop and any firewall"
	}
	return message
}
