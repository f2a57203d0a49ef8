// Package netlab builds test networks from Linux network namespaces, with real servers and clients, for lbctl's demo
// and tests. It needs root and no other program.
//
// Nothing that it creates has a name outside the process. File descriptors hold the namespaces and file systems, and
// child processes are killed with their parent, so the kernel removes everything however the process exits.
package netlab
