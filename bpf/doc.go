// Package bpf holds lbctl's compiled XDP programs, and the Go types of the records that they share with the daemon.
// It is not a public interface.
//
// balancer.c is the load balancer, and starts with a diagram of its pipeline. decap.c decapsulates tunnels on a
// backend. After any change to the C, run `make generate` to rebuild the *_bpfel.o and *_bpfel.go files.
package bpf

//go:generate sh generate.sh
