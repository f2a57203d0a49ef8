package cli

import (
	"errors"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/spec"
)

// addAdmissionFlags adds the flags for a service's source filters and rate limits.
func addAdmissionFlags(cmd *cobra.Command, patch *spec.Patch) {
	addOptionalFlag(cmd, &patch.Allow, "allow", newPrefixListParser(),
		"accept only clients in these `prefixes`: like 192.0.2.0/24,2001:db8::/32, or @FILE, or none to clear the list")
	addOptionalFlag(cmd, &patch.Deny, "deny", newPrefixListParser(),
		"drop clients in these `prefixes`, unless a longer prefix allows them; same syntax as --allow")
	addOptionalFlag(cmd, &patch.ClientRate, "client-rate", parseInteger,
		"maximum new `connections` per second from one IPv4 address or IPv6 /64 (default 0: no limit)")
	addOptionalFlag(cmd, &patch.ServiceRate, "service-rate", parseInteger,
		"maximum new `connections` per second from all clients (default 0: no limit)")
}

// newPrefixListParser returns the parser of a repeatable flag. Each call returns the union of all values so far.
func newPrefixListParser() func(string) (spec.Prefixes, error) {
	var accumulated []netip.Prefix
	return func(text string) (spec.Prefixes, error) {
		prefixes, err := parsePrefixList(text)
		if err != nil {
			return spec.Prefixes{}, err
		}
		accumulated = append(accumulated, prefixes...)
		return spec.NewPrefixes(accumulated)
	}
}

// parsePrefixList parses a comma-separated list of prefixes, @FILE, or the word "none".
func parsePrefixList(text string) ([]netip.Prefix, error) {
	if strings.EqualFold(text, "none") {
		return nil, nil
	}
	if path, isFile := strings.CutPrefix(text, "@"); isFile {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return config.ReadPrefixes(file, path)
	}
	prefixes, err := config.AppendPrefixes(nil, text)
	// An empty value is usually an unset shell variable, which must not clear the list.
	if err == nil && len(prefixes) == 0 {
		return nil, errors.New("no prefix; to empty the list, specify none")
	}
	return prefixes, err
}
