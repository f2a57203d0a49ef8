//go:build linux

package reconcile

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/lbctl/lbctl/internal/spec"
)

// An ErrorKind identifies the step of a transaction that failed. An invalid request has no ErrorKind: its error matches
// one of the sentinel errors of package spec, such as [spec.ErrInvalidArgument].
type ErrorKind int

// The kinds of [Error].
const (
	// DisruptiveChange means that the request would cut connections and is not forced.
	DisruptiveChange ErrorKind = iota + 1
	// HostUnsupported means that the request is valid, but that this host's network configuration does not support it.
	HostUnsupported
	// StoreFailure means that the new spec (the configured services) could not be written to disk.
	StoreFailure
	// DataPlaneFailure means that reading or writing the kernel's maps failed.
	DataPlaneFailure
)

// An Error adds a kind to Err, and has the same message as Err.
type Error struct {
	Kind ErrorKind
	Err  error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Package report adds the operator's remedy to the errors below.
var (
	// ErrNotOnLink means that a backend of a service in mode l2, which forwards by MAC address, is not in a subnet of
	// this host.
	ErrNotOnLink = errors.New("not on the balancer's link, which mode l2 requires")
	// ErrTooFewSNATPorts means that fewer than [MinSNATPorts] ports are free.
	ErrTooFewSNATPorts = errors.New("too few SNAT ports for mode nat: " +
		"this host's ephemeral port range or its services cover nearly every port")
	// ErrRollbackFailed means that a change was stored but not installed, and could not be removed from the store.
	ErrRollbackFailed = errors.New("the change remains stored, because the rollback failed")
	// ErrSpecMissing means that the data plane has services, but that the store on disk has never been written.
	ErrSpecMissing = errors.New("the state directory holds no spec, but services are forwarding")
)

// A ServiceExistsError rejects adding a service that exists with other settings.
type ServiceExistsError struct {
	Existing spec.Service
}

func (e *ServiceExistsError) Error() string {
	return fmt.Sprintf("service %s already exists with different settings", e.Existing.Address)
}

// Unwrap returns [spec.ErrAlreadyExists].
func (e *ServiceExistsError) Unwrap() error { return spec.ErrAlreadyExists }

// A LocalNATBackendError means that a backend of a service in mode nat is the balancer's own host.
type LocalNATBackendError struct {
	Backend netip.Addr
}

func (e *LocalNATBackendError) Error() string {
	return fmt.Sprintf("%s is this host, whose replies bypass XDP, so mode nat cannot reach it; use mode l2", e.Backend)
}

func newDataPlaneError(operation string, service spec.Address, err error) error {
	return &Error{Kind: DataPlaneFailure, Err: fmt.Errorf("%s %s: %w", operation, service, err)}
}
