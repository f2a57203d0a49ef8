package config

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/lbctl/lbctl/internal/spec"
)

// Host is the daemon's configuration file. An omitted setting is zero, so that the caller can
// substitute a command-line flag or a default.
type Host struct {
	Interfaces []string `json:"interfaces"`
	// MaxFlows is the capacity of the flow table.
	MaxFlows int `json:"max_flows"`
	// TunnelSources holds the outer source addresses of tunnels, at most one per address family.
	TunnelSources []netip.Addr `json:"tunnel_sources"`
	// NATSources holds the SNAT addresses.
	NATSources []netip.Addr `json:"nat_sources"`
	// HTTP is the listen address of the metrics and the status page.
	HTTP string `json:"http"`
	// Socket is the path of the control socket.
	Socket   string `json:"socket"`
	StateDir string `json:"state_dir"`
	// PinDir is the directory in the BPF file system for the pinned programs and maps.
	PinDir  string   `json:"pin_dir"`
	BGP     *BGP     `json:"bgp"`
	Cluster *Cluster `json:"cluster"`
}

// Cluster configures the synchronization of state with other load balancer nodes.
type Cluster struct {
	Listen netip.AddrPort `json:"listen" config:"required"`
	// Peers may include this node's own Listen address, so that every node can use the same list.
	Peers []netip.AddrPort `json:"peers" config:"required"`
	// KeyFile is the path of the cluster's shared secret.
	KeyFile string `json:"key_file" config:"required"`
}

// ReadHost parses and validates the host configuration file at path.
func ReadHost(path string) (Host, error) {
	file, err := os.Open(path)
	if err != nil {
		return Host{}, err
	}
	defer file.Close()
	var host Host
	_, err = decodeDocument(file, path, &host)
	return host, err
}

// Validate returns the first error in h. The decoder validates h.BGP and h.Cluster separately.
func (h *Host) Validate() error {
	if err := rejectDuplicates("interfaces", h.Interfaces); err != nil {
		return err
	}
	if h.MaxFlows < 0 {
		return spec.FieldErrorf("max_flows", "%d is negative; specify a positive number", h.MaxFlows)
	}
	for i, source := range h.TunnelSources {
		hasSameFamily := func(other netip.Addr) bool { return other.Is4() == source.Is4() }
		if !source.IsGlobalUnicast() || slices.ContainsFunc(h.TunnelSources[:i], hasSameFamily) {
			return itemErrorf("tunnel_sources", i,
				"%s is not allowed; specify at most one unicast address of each family", source)
		}
	}
	if h.HTTP != "" {
		_, port, _ := net.SplitHostPort(h.HTTP) // After an error, port is empty.
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return spec.FieldErrorf("http",
				"%q is not a listen address; use the form 127.0.0.1:9100, or :9100 for every address", h.HTTP)
		}
	}
	return nil
}

// Validate returns the first error in c.
func (c *Cluster) Validate() error {
	if c.Listen.Port() == 0 {
		return spec.FieldErrorf("listen", "%s has port 0; specify a fixed port for the peers, such as 7946", c.Listen)
	}
	if err := rejectDuplicates("peers", c.Peers); err != nil {
		return err
	}
	for i, peer := range c.Peers {
		if peer.Port() == 0 || peer.Addr().IsUnspecified() {
			return itemErrorf("peers", i,
				"cannot connect to %s; specify the address and port that the peer listens on", peer)
		}
	}
	return nil
}

// rejectDuplicates returns an error for the first item that equals an earlier one in the list under key.
func rejectDuplicates[T comparable](key string, items []T) error {
	seen := make(map[T]bool, len(items))
	for i, item := range items {
		if seen[item] {
			return itemErrorf(key, i, "%v is listed twice; remove the duplicate", item)
		}
		seen[item] = true
	}
	return nil
}
