package spec

import (
	"encoding/hex"
	jsonv1 "encoding/json"
	"encoding/json/v2"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A CheckType is the protocol of a health check.
type CheckType string

// The health check types.
const (
	NoCheck    CheckType = "none"
	TCPCheck   CheckType = "tcp"
	PingCheck  CheckType = "ping"
	HTTPCheck  CheckType = "http"
	HTTPSCheck CheckType = "https"
	GRPCCheck  CheckType = "grpc"
	DNSCheck   CheckType = "dns"
	UDPCheck   CheckType = "udp"
)

// The valid values of [Health.Type] and [Health.Record].
var (
	CheckTypes  = []CheckType{NoCheck, TCPCheck, PingCheck, HTTPCheck, HTTPSCheck, GRPCCheck, DNSCheck, UDPCheck}
	RecordTypes = []string{"a", "aaaa", "cname", "mx", "ns", "ptr", "soa", "srv", "txt"}
)

// The defaults and limits of health checks.
const (
	DefaultCheckInterval = Duration(time.Second)
	MinCheckInterval     = Duration(10 * time.Millisecond)
	MaxCheckInterval     = Duration(time.Hour)
	// MaxCheckThreshold limits [Health.Rise] and [Health.Fall].
	MaxCheckThreshold = 100
	// MaxCheckTextLength limits the length of each text option, in bytes.
	MaxCheckTextLength = 1024
)

// Health configures the health check of a service's backends. The config struct tags are for
// the file parser: "short" marks the value that may be written in place of the whole object,
// and "verbatim" marks text that keeps its surrounding spaces.
type Health struct {
	Type CheckType `json:"type" config:"required,short"`
	// Port is the port to probe, or 0 for the port that receives client traffic.
	Port     uint16   `json:"port,omitzero"`
	Interval Duration `json:"interval,omitzero"`
	Timeout  Duration `json:"timeout,omitzero"`
	// Jitter is the maximum random duration that is subtracted from Interval before each probe.
	Jitter Duration `json:"jitter"`
	// Rise is the number of consecutive successful probes that mark a backend up.
	Rise int `json:"rise,omitzero"`
	// Fall is the number of consecutive failed probes that mark a backend down.
	Fall int `json:"fall,omitzero"`

	Path string `json:"path,omitzero"`
	// Host is the HTTP Host header, and the name that the TLS certificate must match.
	Host   string   `json:"host,omitzero"`
	Status Statuses `json:"status,omitzero"`
	// Body is text that the HTTP response body must contain.
	Body string `json:"body,omitzero" config:"verbatim"`

	// TLS enables TLS for a gRPC check.
	TLS bool `json:"tls,omitzero"`
	// Insecure disables the verification of the TLS certificate.
	Insecure bool   `json:"insecure,omitzero"`
	CAFile   string `json:"ca_file,omitzero"`
	// Service is the service name in the gRPC health request.
	Service string `json:"service,omitzero"`

	// Query and Record are the name and the record type in the DNS question.
	Query  string `json:"query,omitzero"`
	Record string `json:"record,omitzero"`

	// Send is the UDP request, and Expect is what the response must contain; see [DecodePayload].
	Send   string `json:"send,omitzero" config:"verbatim"`
	Expect string `json:"expect,omitzero" config:"verbatim"`
}

// NewHealth returns a health check with the defaults for checkType and interval.
func NewHealth(checkType CheckType, interval Duration) Health {
	if checkType == NoCheck {
		return Health{Type: checkType}
	}
	// With DefaultCheckInterval and minDefaultTimeout, two consecutive probes fail within 3 s of the start of an
	// outage.
	const minDefaultTimeout, maxDefaultTimeout = Duration(700 * time.Millisecond), Duration(5 * time.Second)
	health := Health{
		Type:     checkType,
		Interval: interval,
		Timeout:  min(max(interval/10*7, minDefaultTimeout), maxDefaultTimeout),
		Jitter:   interval / 10,
		Rise:     2,
		Fall:     2,
	}
	switch checkType {
	case HTTPCheck, HTTPSCheck:
		health.Path = "/"
		health.Status = "200-399"
	case DNSCheck:
		health.Query = "."
		health.Record = "ns"
	}
	return health
}

// UnmarshalJSON accepts an object, or a string that names the type. Omitted options get the
// defaults of [NewHealth].
func (h *Health) UnmarshalJSON(data []byte) error {
	// With the v1 options, keys are case-insensitive, and null leaves an option at its default.
	options := jsonv1.DefaultOptionsV1()
	var checkType CheckType
	if json.Unmarshal(data, &checkType, options) == nil {
		*h = NewHealth(checkType, DefaultCheckInterval)
		return nil
	}
	// The defaults depend on the type and the interval, so a first pass reads only those.
	header := struct {
		Type     CheckType
		Interval Duration
	}{Interval: DefaultCheckInterval}
	if err := json.Unmarshal(data, &header, options); err != nil {
		return err
	}
	*h = NewHealth(header.Type, header.Interval)
	type healthWithoutMethods Health
	return json.Unmarshal(data, (*healthWithoutMethods)(h), options, json.RejectUnknownMembers(true))
}

// Protocol returns the transport protocol of the probes, or 0 if the check uses no port.
func (h Health) Protocol() Protocol {
	switch h.Type {
	case NoCheck, PingCheck:
		return 0
	case DNSCheck, UDPCheck:
		return UDP
	}
	return TCP
}

// UsesTLS reports whether the probes use TLS.
func (h Health) UsesTLS() bool { return h.Type == HTTPSCheck || h.TLS }

// CheckPort returns the port that the health check of s probes, and whether it is one of
// the ports of s. For a ping check it returns the first port of s.
func (s Service) CheckPort() (port uint16, isServicePort bool) {
	if s.Health.Port == 0 {
		return s.Address.Ports.First, true
	}
	return s.Health.Port, s.Address.Ports.Contains(SinglePort(s.Health.Port))
}

// Statuses is a comma-separated list of HTTP status codes and ranges, such as "200-299,401".
type Statuses string

var statusesPattern = regexp.MustCompile(`^[1-5]\d\d(-[1-5]\d\d)?(,[1-5]\d\d(-[1-5]\d\d)?)*$`)

// Contains reports whether s, which must be valid, includes status.
func (s Statuses) Contains(status int) bool {
	code := strconv.Itoa(status)
	for item := range strings.SplitSeq(string(s), ",") {
		if first, last := splitStatusRange(item); first <= code && code <= last {
			return true
		}
	}
	return false
}

func (s Statuses) isValid() bool {
	if !statusesPattern.MatchString(string(s)) {
		return false
	}
	for item := range strings.SplitSeq(string(s), ",") {
		if first, last := splitStatusRange(item); first > last {
			return false
		}
	}
	return true
}

// splitStatusRange returns the bounds of an item such as "200-299" or "401". Status codes have
// three digits, so they compare correctly as strings.
func splitStatusRange(item string) (first, last string) { return item[:3], item[len(item)-3:] }

// DecodePayload returns the bytes of [Health.Send] or [Health.Expect]. A text that starts with
// "hex:" is hexadecimal, with optional spaces. Any other text is literal.
func DecodePayload(text string) ([]byte, error) {
	digits, isHex := strings.CutPrefix(text, "hex:")
	if !isHex {
		return []byte(text), nil
	}
	payload, err := hex.DecodeString(strings.ReplaceAll(digits, " ", ""))
	if err != nil {
		return nil, invalidErrorf("%q is not valid hexadecimal; use the form hex:00ff10", text)
	}
	return payload, nil
}
