//go:build linux

// Package doctor implements the checks of "lbctl doctor". It finds misconfigurations of the host, its interfaces and
// the backends, and suggests shell commands that fix them. It changes nothing itself.
package doctor

import (
	"fmt"

	"github.com/lbctl/lbctl/api"
)

// A check is the name under which a group of findings is reported. Users see these names in text and JSON output.
type check string

const (
	kernelCheck     check = "kernel"
	privilegesCheck check = "privileges"
	bpffsCheck      check = "bpffs"
	interfaceCheck  check = "interface"
	xdpCheck        check = "xdp"
	offloadsCheck   check = "offloads"
	mtuCheck        check = "mtu"
	nextHopsCheck   check = "next-hops"
	backendsCheck   check = "backends"
	natCheck        check = "nat"
)

// newFault returns a finding for a problem that causes packet loss. fix is a shell command, or "" if there is none.
func (c check) newFault(fix, format string, args ...any) api.Finding {
	return api.Finding{Check: string(c), Level: api.Fault, Message: fmt.Sprintf(format, args...), Fix: fix}
}

// newNote returns a finding for a configuration that works but is suboptimal, or that could not be checked.
func (c check) newNote(fix, format string, args ...any) api.Finding {
	return api.Finding{Check: string(c), Level: api.Note, Message: fmt.Sprintf(format, args...), Fix: fix}
}

func (c check) newOK(format string, args ...any) api.Finding {
	return api.Finding{Check: string(c), Level: api.OK, Message: fmt.Sprintf(format, args...)}
}

// defaultToOK returns findings, or one OK finding with the given message if findings is empty.
func (c check) defaultToOK(findings []api.Finding, format string, args ...any) []api.Finding {
	if len(findings) > 0 {
		return findings
	}
	return []api.Finding{c.newOK(format, args...)}
}
