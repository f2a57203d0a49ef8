package spec

import (
	"cmp"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	minCheckTimeout = Duration(10 * time.Millisecond)
	maxCheckTimeout = Duration(time.Minute)
	maxDomainLength = 253
)

var (
	hostPattern   = regexp.MustCompile(`^[][A-Za-z0-9._:-]*$`)
	domainPattern = regexp.MustCompile(`^(\.|([A-Za-z0-9_-]{1,63}\.)*[A-Za-z0-9_-]{1,63}\.?)$`)
)

// validate returns the first error in h as a [*FieldError].
func (h Health) validate() error {
	return cmp.Or(
		wrapFieldError("type", validateChoice(h.Type, CheckTypes)),
		h.rejectUnusedOptions(),
		h.validateTiming(),
		h.validateTextLengths(),
		h.validateTextSyntax(),
		validatePayload("send", h.Send),
		validatePayload("expect", h.Expect),
	)
}

func (h Health) isHTTP() bool { return h.Type == HTTPCheck || h.Type == HTTPSCheck }

// rejectUnusedOptions returns an error for an option that the check type would ignore.
func (h Health) rejectUnusedOptions() error {
	enabled := h.Type != NoCheck
	for _, option := range []struct {
		key           string
		isSet, isUsed bool
	}{
		{"port", h.Port != 0, h.Protocol() != 0},
		{"interval", h.Interval != 0, enabled},
		{"timeout", h.Timeout != 0, enabled},
		{"jitter", h.Jitter != 0, enabled},
		{"rise", h.Rise != 0, enabled},
		{"fall", h.Fall != 0, enabled},
		{"path", h.Path != "", h.isHTTP()},
		{"status", h.Status != "", h.isHTTP()},
		{"body", h.Body != "", h.isHTTP()},
		{"host", h.Host != "", h.isHTTP() || h.Type == GRPCCheck},
		{"tls", h.TLS, h.Type == GRPCCheck},
		{"service", h.Service != "", h.Type == GRPCCheck},
		{"insecure", h.Insecure, h.UsesTLS()},
		{"ca_file", h.CAFile != "", h.UsesTLS() && !h.Insecure},
		{"query", h.Query != "", h.Type == DNSCheck},
		{"record", h.Record != "", h.Type == DNSCheck},
		{"send", h.Send != "", h.Type == UDPCheck},
		{"expect", h.Expect != "", h.Type == UDPCheck},
	} {
		if option.isSet && !option.isUsed {
			return FieldErrorf(option.key,
				"this %s check does not use the option; remove it, or change the type", h.Type)
		}
	}
	return nil
}

func (h Health) validateTiming() error {
	const rangeFormat = "%v is out of range; specify a value from %v to %v"
	switch {
	case h.Type == NoCheck:
	case h.Interval < MinCheckInterval || h.Interval > MaxCheckInterval:
		return FieldErrorf("interval", rangeFormat, h.Interval, MinCheckInterval, MaxCheckInterval)
	case h.Timeout < minCheckTimeout || h.Timeout > maxCheckTimeout:
		return FieldErrorf("timeout", rangeFormat, h.Timeout, minCheckTimeout, maxCheckTimeout)
	case h.Jitter < 0 || h.Jitter > h.Interval/2:
		return FieldErrorf("jitter", "%s is out of range; specify at most half the interval", h.Jitter)
	case h.Rise < 1 || h.Rise > MaxCheckThreshold:
		return FieldErrorf("rise", rangeFormat, h.Rise, 1, MaxCheckThreshold)
	case h.Fall < 1 || h.Fall > MaxCheckThreshold:
		return FieldErrorf("fall", rangeFormat, h.Fall, 1, MaxCheckThreshold)
	}
	return nil
}

func (h Health) validateTextLengths() error {
	for _, option := range []struct{ key, value string }{
		{"path", h.Path}, {"host", h.Host}, {"status", string(h.Status)}, {"body", h.Body},
		{"service", h.Service}, {"send", h.Send}, {"expect", h.Expect},
	} {
		if len(option.value) > MaxCheckTextLength {
			return FieldErrorf(option.key, "%d bytes: the limit is %d", len(option.value), MaxCheckTextLength)
		}
	}
	return nil
}

func (h Health) validateTextSyntax() error {
	switch {
	case h.isHTTP() && !isValidRequestPath(h.Path):
		return FieldErrorf("path", "%q is not a valid path; use the form /healthz, with spaces as %%20", h.Path)
	case h.isHTTP() && !h.Status.isValid():
		return FieldErrorf("status", "%q is not a list of HTTP status codes; use the form 200 or 200-299,401", h.Status)
	case !hostPattern.MatchString(h.Host):
		return FieldErrorf("host", "%q is not a valid host; use the form www.example.com", h.Host)
	case h.CAFile != "" && !filepath.IsAbs(h.CAFile):
		return FieldErrorf("ca_file", "%q is relative; specify an absolute path, because the daemon opens the file",
			h.CAFile)
	case h.Type == DNSCheck && (len(h.Query) > maxDomainLength || !domainPattern.MatchString(h.Query)):
		return FieldErrorf("query", "%q is not a domain name; use the form example.com", h.Query)
	case h.Type == DNSCheck:
		return wrapFieldError("record", validateChoice(h.Record, RecordTypes))
	case h.Type == UDPCheck && h.Send == "":
		return FieldErrorf("send", "a udp check needs a payload to send")
	}
	return nil
}

func isValidRequestPath(path string) bool {
	_, err := url.ParseRequestURI(path)
	return err == nil && strings.HasPrefix(path, "/") && !strings.Contains(path, " ")
}

func validatePayload(key, text string) error {
	_, err := DecodePayload(text)
	return wrapFieldError(key, err)
}

// validateHealthCheckPort requires an explicit port in the health check of a service on a port
// range, unless every backend has a port of its own.
func (s Service) validateHealthCheckPort() error {
	if !s.Address.Ports.IsRange() || s.Health.Protocol() == 0 || s.Health.Port != 0 {
		return nil
	}
	hasNoPort := func(backend Backend) bool { return backend.Address.Port == 0 }
	if len(s.Backends) > 0 && !slices.ContainsFunc(s.Backends, hasNoPort) {
		return nil
	}
	return FieldErrorf("health",
		"a service on a port range needs a port for its health check; use the form {type: %s, port: %d}, or none",
		s.Health.Type, max(s.Address.Ports.First, 80))
}
