package spec

import (
	"strings"
	"time"
)

// A Duration is a [time.Duration] that is written as text in JSON, for example "15m0s".
type Duration time.Duration

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. It ignores case and spaces.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(string(text), " ", "")))
	if err != nil {
		return invalidErrorf("%q is not a duration with a unit; use the form 500ms, 30s or 1h30m", text)
	}
	*d = Duration(parsed)
	return nil
}
