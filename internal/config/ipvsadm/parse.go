package ipvsadm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strconv"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/textfile"
)

const (
	// inputHint is the remedy in errors about input that is not in the format of ipvsadm-save.
	inputHint = "provide the output of 'ipvsadm-save -n'"
	// maxLineLength is in bytes.
	maxLineLength = 64 << 10
)

// The IPVS forwarding methods that use no tunnel.
const (
	methodDirectRouting = "gatewaying"
	methodNAT           = "masquerading"
)

// A virtualService is the rule (ipvsadm command line) that adds an IPVS virtual service, with the real
// servers of that service.
type virtualService struct {
	rule
	servers []realServer
}

// A realServer is the rule that adds an IPVS real server, with its parsed arguments.
type realServer struct {
	rule
	addr   netip.Addr
	port   uint16
	weight int
	// method is methodDirectRouting, methodNAT, or a tunnel type such as "ipip".
	method string
}

// parseVirtualServices returns the virtual services in input, in the order of their rules.
func parseVirtualServices(input io.Reader, fileName string) ([]*virtualService, error) {
	text, err := textfile.ReadAll(input, config.MaxFileSize)
	if _, tooLarge := errors.AsType[*textfile.TooLargeError](err); tooLarge {
		return nil, &config.Error{File: fileName, Err: fmt.Errorf("%w; import it in parts", err)}
	}
	if err != nil {
		return nil, err
	}
	table := serviceTable{servicesByID: map[string]*virtualService{}}
	for lineNumber, line := range textfile.Lines(text) {
		if err := table.addLine(lineNumber, line); err != nil {
			return nil, &config.Error{File: fileName, Line: lineNumber, Err: err}
		}
	}
	if len(table.services) == 0 {
		return nil, &config.Error{File: fileName, Err: fmt.Errorf("no rules; %s, run as root", inputHint)}
	}
	return table.services, nil
}

// A serviceTable collects virtual services from rules.
type serviceTable struct {
	services     []*virtualService
	servicesByID map[string]*virtualService
}

func (t *serviceTable) addLine(lineNumber int, line []byte) error {
	if len(line) > maxLineLength {
		return fmt.Errorf("the line is too long for a rule (%d bytes); %s", len(line), inputHint)
	}
	r, err := parseRule(lineNumber, string(line))
	if err != nil {
		return err
	}
	switch {
	case len(r.options) == 0:
		return nil
	case r.hasOption("--clear") && len(t.services) == 0:
		return nil
	case r.getServiceID() == "" || r.hasOption("--add-service") == r.hasOption("--add-server"):
		return fmt.Errorf("the rule adds neither a virtual service nor a real server; %s", inputHint)
	case r.hasOption("--add-service"):
		return t.addService(r)
	}
	return t.addServer(r)
}

func (t *serviceTable) addService(r rule) error {
	id := r.getServiceID()
	if existing := t.servicesByID[id]; existing != nil {
		return fmt.Errorf("line %d already adds %q; remove one of the two rules", existing.line, id)
	}
	if address := r.getServiceAddress(); address != "" {
		if _, err := netip.ParseAddrPort(address); err != nil {
			return fmt.Errorf("%q is not an IP address and a port number; %s, with the -n", address, inputHint)
		}
	}
	service := &virtualService{rule: r}
	t.servicesByID[id] = service
	t.services = append(t.services, service)
	return nil
}

func (t *serviceTable) addServer(r rule) error {
	service := t.servicesByID[r.getServiceID()]
	if service == nil {
		return fmt.Errorf("no earlier line adds %q; put its -A rule first", r.getServiceID())
	}
	server, err := parseRealServer(r)
	if err != nil {
		return err
	}
	service.servers = append(service.servers, server)
	return nil
}

func parseRealServer(r rule) (realServer, error) {
	server := realServer{rule: r, weight: 1, method: methodDirectRouting}
	addressText := r.options["--real-server"]
	if addrPort, err := netip.ParseAddrPort(addressText); err == nil {
		server.addr = addrPort.Addr()
		server.port = addrPort.Port()
	} else if addr, err := netip.ParseAddr(addressText); err == nil {
		server.addr = addr
	} else {
		return realServer{}, fmt.Errorf("the real server %q is not an IP address and a port number; %s, with the -n",
			addressText, inputHint)
	}
	if weightText, present := r.options["--weight"]; present {
		weight, err := strconv.ParseUint(weightText, 10, 31)
		if err != nil {
			return realServer{}, fmt.Errorf("the weight %q is not a whole number; %s", weightText, inputHint)
		}
		server.weight = int(weight)
	}
	if r.hasOption("--masquerading") {
		server.method = methodNAT
	} else if r.hasOption("--ipip") {
		server.method = cmp.Or(r.options["--tun-type"], "ipip")
	}
	return server, nil
}
