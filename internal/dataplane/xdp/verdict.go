package xdp

// A Verdict is the return value of an XDP program, which tells the driver what to do with the frame.
type Verdict uint32

// The verdicts have the values of the kernel's enum xdp_action.
const (
	VerdictAborted Verdict = iota
	VerdictDrop
	VerdictPass
	VerdictTransmit
	VerdictRedirect
)
