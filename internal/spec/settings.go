package spec

import (
	"cmp"
	"net/netip"
	"regexp"
	"time"

	"github.com/lbctl/lbctl/slots"
)

// The defaults and limits of [Settings].
const (
	DefaultSlots = 65537
	MaxSlots     = 1_000_003

	MinMTU     = 576
	MinIPv6MTU = 1280
	MaxMTU     = 65535

	// MaxIdleTimeout must fit in 16 bits of seconds, the size of the timestamp in each hash table slot.
	MaxIdleTimeout = 16 * time.Hour
	maxSlowStart   = Duration(time.Hour)
)

// Settings holds everything that defines a service except its address and its backends.
type Settings struct {
	Name string `json:"name,omitzero"`
	Mode Mode   `json:"mode"`
	// PreserveClient disables source NAT in mode nat, so that backends see the clients' addresses.
	PreserveClient bool     `json:"preserve_client,omitzero"`
	Hash           Hash     `json:"hash"`
	Affinity       Affinity `json:"affinity"`
	// Slots is the size of the hash table, a prime number. Each flow hashes to one slot, and the
	// slot's owner is the backend that receives it.
	Slots    int      `json:"slots"`
	Tracking Tracking `json:"tracking"`
	// IdleTimeout is the time without packets after which a flow entry expires.
	IdleTimeout Duration `json:"idle_timeout"`
	// MTU is the path MTU of the tunnels to the backends, or 0 to discover it.
	MTU    int    `json:"mtu,omitzero"`
	Health Health `json:"health"`
	OnDown OnDown `json:"on_down"`
	// SlowStart is the time over which a new or recovered backend ramps up to its full share.
	SlowStart Duration `json:"slow_start,omitzero"`
	// QUICConfig is the QUIC-LB config ID in the connection IDs, for affinity quic.
	QUICConfig int `json:"quic_config,omitzero"`
	// ServerIDLength is in bytes, or 0 for the default; see [Settings.IDLength].
	ServerIDLength int `json:"server_id_length,omitzero"`
	// ClientRate limits the new connections per second from one client. 0 means no limit.
	ClientRate int `json:"client_rate,omitzero"`
	// ServiceRate limits the new connections per second from all clients. 0 means no limit.
	ServiceRate int `json:"service_rate,omitzero"`
	Filter
}

func newDefaultSettings(protocol Protocol) Settings {
	settings := Settings{
		Mode:        L2,
		Hash:        Maglev,
		Affinity:    ByFlow,
		Slots:       DefaultSlots,
		Tracking:    OnDemand,
		IdleTimeout: Duration(15 * time.Minute),
		Health:      NewHealth(TCPCheck, DefaultCheckInterval),
		OnDown:      Keep,
	}
	if protocol == UDP {
		settings.Tracking = Always
		settings.IdleTimeout = Duration(2 * time.Minute)
		settings.Health = NewHealth(PingCheck, DefaultCheckInterval)
	}
	return settings
}

// KeepsSlots reports whether replacing the settings s with other leaves every flow in the same slot, and its
// entry in the same table (the flow table or the NAT table).
func (s Settings) KeepsSlots(other Settings) bool {
	return s.Slots == other.Slots &&
		s.Affinity.HashesPorts() == other.Affinity.HashesPorts() &&
		(s.Mode == NAT) == (other.Mode == NAT)
}

// Untracked reports whether a slot changes its owner without creating flow table entries for the existing flows.
// That is the case with tracking none, and in mode nat, which tracks every connection in the NAT table instead.
func (s Settings) Untracked() bool { return s.Tracking == NoTracking || s.Mode == NAT }

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// isValidName rejects IP addresses, so that a reference to a service is never ambiguous.
func isValidName(text string) bool {
	_, err := netip.ParseAddr(text)
	return err != nil && namePattern.MatchString(text)
}

func validateSettings(s Settings, protocol Protocol) error {
	return cmp.Or(
		wrapFieldError("mode", validateChoice(s.Mode, Modes)),
		wrapFieldError("hash", validateChoice(s.Hash, Hashes)),
		wrapFieldError("affinity", validateChoice(s.Affinity, Affinities)),
		wrapFieldError("tracking", validateChoice(s.Tracking, Trackings)),
		wrapFieldError("on_down", validateChoice(s.OnDown, OnDowns)),
		wrapFieldError("health", s.Health.validate()),
		validateName(s.Name),
		validateNumericSettings(s),
		validateQUICSettings(s),
		validateRateLimits(s, protocol),
	)
}

func validateName(name string) error {
	if name == "" || isValidName(name) {
		return nil
	}
	return FieldErrorf("name", "%q is not a valid name; use up to 63 letters, digits, dots, dashes and underscores, "+
		"starting with a letter or digit, and no IP address", name)
}

func validateNumericSettings(s Settings) error {
	idleTimeout := time.Duration(s.IdleTimeout)
	switch {
	case idleTimeout < time.Second || idleTimeout > MaxIdleTimeout || idleTimeout%time.Second != 0:
		return FieldErrorf("idle_timeout", "%s is not valid; specify whole seconds from 1s to %s",
			idleTimeout, MaxIdleTimeout)
	case s.SlowStart < 0 || s.SlowStart > maxSlowStart:
		return FieldErrorf("slow_start", "%s is out of range; specify up to %s", s.SlowStart, maxSlowStart)
	case s.MTU != 0 && (s.MTU < MinMTU || s.MTU > MaxMTU):
		return FieldErrorf("mtu", "%d is out of range; specify an MTU from %d to %d, or 0 for path MTU discovery",
			s.MTU, MinMTU, MaxMTU)
	case s.Slots < 2 || s.Slots > MaxSlots:
		return FieldErrorf("slots", "%d is out of range; specify a prime from 2 to %d, such as %d",
			s.Slots, MaxSlots, DefaultSlots)
	case !slots.IsPrime(s.Slots):
		// Only Maglev needs a prime, but any service may switch to Maglev later.
		return FieldErrorf("slots", "%d is not a prime; the next prime is %d", s.Slots, slots.NextPrime(s.Slots))
	}
	return nil
}
