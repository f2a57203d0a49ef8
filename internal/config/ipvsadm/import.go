// Package ipvsadm converts the output of 'ipvsadm-save -n', the rules of Linux's IPVS, to services.
package ipvsadm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/spec"
)

// modeByMethod maps each supported IPVS forwarding method to its mode.
var modeByMethod = map[string]spec.Mode{
	methodDirectRouting: spec.L2,
	methodNAT:           spec.NAT,
	"ipip":              spec.IPIP,
	"gue":               spec.GUE,
}

// guePort is the fixed UDP destination port of mode gue.
const guePort = "6080"

// A Note reports a part of a rule that has no exact equivalent, and how it was converted.
type Note struct {
	Line int
	Text string
}

func (n Note) String() string { return fmt.Sprintf("line %d: %s", n.Line, n.Text) }

// Import returns the closest equivalents of the rules in input, and notes sorted by line.
// Each service is valid, and none conflicts with another. fileName appears in errors.
func Import(input io.Reader, fileName string) ([]spec.Service, []Note, error) {
	virtualServices, err := parseVirtualServices(input, fileName)
	if err != nil {
		return nil, nil, err
	}
	imported := spec.New()
	var notes []Note
	for _, source := range virtualServices {
		c := converter{source: source}
		service, err := c.convertService(imported)
		if err != nil {
			text := fmt.Sprintf("skipped %q and its real servers: %v", source.getServiceID(), err)
			notes = append(notes, Note{Line: source.line, Text: text})
			continue
		}
		imported.Put(service)
		notes = append(notes, c.notes...)
	}
	slices.SortStableFunc(notes, func(a, b Note) int { return a.Line - b.Line })
	return imported.Services(), notes, nil
}

// A converter converts one virtual service, and collects the notes about it.
type converter struct {
	source *virtualService
	notes  []Note
}

func (c *converter) addNote(r rule, format string, args ...any) {
	c.notes = append(c.notes, Note{Line: r.line, Text: fmt.Sprintf(format, args...)})
}

// convertService returns a service that can be added to imported.
func (c *converter) convertService(imported *spec.Spec) (spec.Service, error) {
	address, err := c.source.convertAddress()
	if err != nil {
		return spec.Service{}, err
	}
	if _, exists := imported.Get(address); exists {
		return spec.Service{}, fmt.Errorf("an earlier rule has the address %s", address)
	}
	method, err := c.source.selectMethod()
	if err != nil {
		return spec.Service{}, err
	}
	service := spec.NewService(address)
	service.Mode = modeByMethod[method]
	// IPVS masquerading keeps the clients' addresses, so the servers already route replies through this host.
	service.PreserveClient = service.Mode == spec.NAT
	if address.Ports.IsRange() {
		service.Health = spec.NewHealth(spec.NoCheck, 0)
		c.addNote(c.source.rule, "port 0 became *, with no health check; add a health check that specifies a port")
	}
	c.noteSchedulingDifferences()
	service.Affinity = c.source.convertAffinity()
	service.Backends = c.convertServers(address.VIP, method)
	c.scaleWeights(service.Backends)
	return service, imported.ValidatePut(service)
}

func (v *virtualService) convertAddress() (spec.Address, error) {
	switch {
	case v.hasOption("--fwmark-service"):
		return spec.Address{}, errors.New("XDP runs before the firewall marks packets; " +
			"add a service for each address and port range that the mark covers")
	case v.hasOption("--sctp-service"):
		return spec.Address{}, errors.New("lbctl balances only TCP and UDP")
	}
	text := v.getServiceAddress()
	if host, isAllPorts := strings.CutSuffix(text, ":0"); isAllPorts {
		text = host + ":*"
	}
	if v.hasOption("--udp-service") {
		text += "/udp"
	}
	return spec.ParseAddress(text)
}

// selectMethod returns the supported forwarding method that most real servers use. IPVS has a
// method for each server, whereas a service has one mode.
func (v *virtualService) selectMethod() (string, error) {
	selected := methodDirectRouting
	serverCounts := map[string]int{}
	for _, server := range v.servers {
		if _, supported := modeByMethod[server.method]; !supported {
			continue
		}
		serverCounts[server.method]++
		if serverCounts[server.method] > serverCounts[selected] {
			selected = server.method
		}
	}
	if len(serverCounts) == 0 && len(v.servers) > 0 {
		return "", fmt.Errorf(
			"the forwarding method %q is not supported; configure the servers for l2, ipip, gue or nat",
			v.servers[0].method)
	}
	return selected, nil
}

// getScheduler applies ipvsadm's default, weighted least connections.
func (v *virtualService) getScheduler() string { return cmp.Or(v.options["--scheduler"], "wlc") }

func (v *virtualService) convertAffinity() spec.Affinity {
	// The schedulers mh and sh hash only the source address, unless their port flag is set.
	// That flag is spelled mh-port, sh-port or flag-2.
	isSourceHash := v.getScheduler() == "mh" || v.getScheduler() == "sh"
	flags := v.options["--sched-flags"]
	hashesPort := strings.Contains(flags, "h-port") || strings.Contains(flags, "flag-2")
	if v.hasOption("--persistent") || isSourceHash && !hashesPort {
		return spec.ByClient
	}
	return spec.ByFlow
}

func (c *converter) noteSchedulingDifferences() {
	r := c.source.rule
	switch scheduler := c.source.getScheduler(); scheduler {
	case "mh": // This is Maglev hashing.
	case "fo", "ovf":
		c.addNote(r, "the scheduler %q became the hash maglev, which uses all servers at once; "+
			"set 'backup: true' on the standby servers", scheduler)
	default:
		c.addNote(r, "the scheduler %q became the hash maglev, which distributes flows by weight, "+
			"and not by load or round robin", scheduler)
	}
	if r.hasOption("--ops") {
		c.addNote(r, "one-packet scheduling (-o) is ignored: all datagrams of a flow go to one backend")
	}
	if r.hasOption("--pe") {
		c.addNote(r, "the persistence engine %q is ignored: lbctl does not inspect payloads", r.options["--pe"])
	}
	if netmask := r.options["--netmask"]; !slices.Contains([]string{"", "255.255.255.255", "128"}, netmask) {
		c.addNote(r, "the persistence netmask %q is ignored: the whole client address is hashed", netmask)
	}
	if r.hasOption("--persistent") {
		c.addNote(r, "persistence became 'affinity: client', which has no timeout; "+
			"a change of backends moves the new connections of some clients")
	}
}

// convertServers returns a backend for each real server that uses method and has a valid address.
func (c *converter) convertServers(vip netip.Addr, method string) []spec.Backend {
	mode := modeByMethod[method]
	var backends []spec.Backend
	seen := map[spec.Endpoint]bool{}
	for _, server := range c.source.servers {
		endpoint, err := spec.ParseEndpoint(server.addr.String())
		if mode == spec.NAT {
			endpoint.Port = server.port
		}
		switch {
		case server.method != method:
			c.addNote(server.rule, "skipped %q: it uses the method %q, but a service has one mode, here %s",
				server.addr, server.method, mode)
		case err != nil || endpoint.Addr == vip:
			c.addNote(server.rule,
				"skipped %q: a backend needs its own unicast address, even on the load balancer's host",
				server.addr)
		case seen[endpoint]:
			c.addNote(server.rule, "skipped %q: the service already has this backend", server.addr)
		default:
			seen[endpoint] = true
			backends = append(backends, spec.Backend{Address: endpoint, Weight: server.weight})
			c.noteServerDifferences(server.rule)
		}
	}
	spec.SortBackends(backends)
	return backends
}

func (c *converter) noteServerDifferences(r rule) {
	if cmp.Or(r.options["--u-threshold"], "0") != "0" || cmp.Or(r.options["--l-threshold"], "0") != "0" {
		c.addNote(r, "the connection thresholds (-x, -y) are ignored: a backend has no connection limit")
	}
	if port := r.options["--tun-port"]; r.options["--tun-type"] == "gue" && port != guePort {
		c.addNote(r, "mode gue sends to port %s, not to %q; make the server listen on port %[1]s", guePort, port)
	}
	if r.hasOption("--tun-csum") || r.hasOption("--tun-remcsum") {
		c.addNote(r, "the tunnel checksum option is ignored: GUE has a UDP checksum over IPv6, and none over IPv4")
	}
}

// scaleWeights scales the weights down to the valid range, and approximately preserves each backend's share of the
// traffic.
func (c *converter) scaleWeights(backends []spec.Backend) {
	highestWeight := 0
	for _, backend := range backends {
		highestWeight = max(highestWeight, backend.Weight)
	}
	scheduler := c.source.getScheduler()
	ignoresWeights := slices.Contains([]string{"rr", "lc", "dh"}, scheduler)
	limit := spec.MaxWeight
	if ignoresWeights {
		limit = 1
	}
	if highestWeight <= limit {
		return
	}
	if ignoresWeights {
		c.addNote(c.source.rule, "the weights above 1 became 1, because the scheduler %q ignores weights", scheduler)
	} else {
		c.addNote(c.source.rule, "the weights are scaled down to the limit of %d", limit)
	}
	for i, backend := range backends {
		// Rounding up prevents a small weight from becoming 0, which would drain the backend.
		backends[i].Weight = int(math.Ceil(float64(backend.Weight) * float64(limit) / float64(highestWeight)))
	}
}
