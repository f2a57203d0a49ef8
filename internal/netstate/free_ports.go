package netstate

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
)

// firstUnprivilegedPort excludes the well-known ports, which servers may trust as source ports.
const firstUnprivilegedPort = 1024

// ListFreePorts returns, in ascending order, the unprivileged ports that Linux never picks as a source port:
// those outside ip_local_port_range or in ip_local_reserved_ports. Both sysctls also apply to IPv6.
func ListFreePorts() ([]uint16, error) {
	ephemeralRange, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if err != nil {
		return nil, err
	}
	reservedRanges, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_reserved_ports")
	if err != nil {
		return nil, err
	}
	return computeFreePorts(string(ephemeralRange), string(reservedRanges))
}

// computeFreePorts takes the text of the two sysctls, for example "32768 60999" and "8080,40000-40010".
func computeFreePorts(ephemeralRange, reservedRanges string) ([]uint16, error) {
	var isEphemeral [math.MaxUint16 + 1]bool
	first, last, err := parsePortRange(strings.Join(strings.Fields(ephemeralRange), "-"))
	if err != nil {
		return nil, fmt.Errorf("parse ip_local_port_range: %w", err)
	}
	for port := first; port <= last; port++ {
		isEphemeral[port] = true
	}
	for reservedRange := range strings.FieldsSeq(strings.ReplaceAll(reservedRanges, ",", " ")) {
		first, last, err := parsePortRange(reservedRange)
		if err != nil {
			return nil, fmt.Errorf("parse ip_local_reserved_ports: %w", err)
		}
		for port := first; port <= last; port++ {
			isEphemeral[port] = false
		}
	}
	freePorts := make([]uint16, 0, len(isEphemeral))
	for port := firstUnprivilegedPort; port < len(isEphemeral); port++ {
		if !isEphemeral[port] {
			freePorts = append(freePorts, uint16(port))
		}
	}
	return freePorts, nil
}

// parsePortRange parses "FIRST-LAST" or a single port.
func parsePortRange(text string) (first, last uint64, err error) {
	firstText, lastText, _ := strings.Cut(text, "-")
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(cmp.Or(lastText, firstText), 10, 16)
	if firstErr != nil || lastErr != nil {
		return 0, 0, fmt.Errorf("invalid port range %q", text)
	}
	return first, last, nil
}
