package api

import "net/netip"

// A DoctorQuery requests a check of the configuration of the host and the backends.
type DoctorQuery struct {
	// Interfaces lists interfaces to check in addition to those that the daemon uses.
	Interfaces []string `json:"interfaces,omitempty"`
}

// A Diagnosis is the response to a [DoctorQuery].
type Diagnosis struct {
	Findings []Finding `json:"findings"`
}

// A Level is the severity of a finding.
type Level string

// The levels.
const (
	// OK means that the check passed.
	OK Level = "ok"
	// Note means that the configuration works but is not optimal, or that it could not be checked.
	Note Level = "note"
	// Fault means that the configuration must be fixed.
	Fault Level = "fault"
)

// A Finding is one result of a check.
type Finding struct {
	// Check is the name of the check, such as kernel or next-hops.
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	// Fix is a shell command that fixes the problem, if there is one. Its upper-case words are placeholders.
	Fix string `json:"fix,omitempty"`
	// FixOn is the backend on which to run Fix. It is the zero value if Fix is to run on the balancer.
	FixOn netip.Addr `json:"fix_on,omitzero"`
}
