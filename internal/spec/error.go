package spec

import (
	"errors"
	"fmt"
)

// The error kinds. Each parsing, validation or edit error of this package matches exactly one
// with [errors.Is].
var (
	// ErrInvalidArgument means that a value is malformed, out of range or inconsistent with another.
	ErrInvalidArgument = errors.New("invalid argument")
	// ErrUnknownService means that no service has the given name or address.
	ErrUnknownService = errors.New("no service")
	// ErrUnknownBackend means that the service has no backend with the given address.
	ErrUnknownBackend = errors.New("no backend")
	// ErrAlreadyExists means that a name or an address is already in use.
	ErrAlreadyExists = errors.New("already exists")
	// ErrLimitExceeded means that there are too many services, backends, port ranges or prefixes.
	ErrLimitExceeded = errors.New("limit exceeded")
)

// Errorf formats an error like [fmt.Errorf]. The result also matches kind with [errors.Is],
// but its message does not include the text of kind.
func Errorf(kind error, format string, args ...any) error {
	return &classifiedError{kind: kind, err: fmt.Errorf(format, args...)}
}

type classifiedError struct{ kind, err error }

func (e *classifiedError) Error() string        { return e.err.Error() }
func (e *classifiedError) Unwrap() error        { return e.err }
func (e *classifiedError) Is(target error) bool { return target == e.kind }

func invalidErrorf(format string, args ...any) error {
	return Errorf(ErrInvalidArgument, format, args...)
}

// A FieldError attributes an error to one setting, so that a file parser can report the line.
type FieldError struct {
	// Key is the name of the setting in JSON and YAML.
	Key string
	// Err is another FieldError if the error is in a nested setting.
	Err error
}

// FieldErrorf returns a [*FieldError] of kind [ErrInvalidArgument].
func FieldErrorf(key, format string, args ...any) error {
	return &FieldError{Key: key, Err: invalidErrorf(format, args...)}
}

// wrapFieldError attributes err to the setting key. It returns nil if err is nil.
func wrapFieldError(key string, err error) error {
	if err == nil {
		return nil
	}
	return &FieldError{Key: key, Err: err}
}

func (e *FieldError) Error() string { return e.Key + ": " + e.Err.Error() }
func (e *FieldError) Unwrap() error { return e.Err }

// A BackendError attributes an error to one backend, so that a file parser can report the line.
type BackendError struct {
	Address Endpoint
	Err     error
}

func backendErrorf(address Endpoint, format string, args ...any) error {
	return &BackendError{Address: address, Err: invalidErrorf(format, args...)}
}

func (e *BackendError) Error() string { return fmt.Sprintf("backend %s: %v", e.Address, e.Err) }
func (e *BackendError) Unwrap() error { return e.Err }

// A BackendExistsError reports an attempt to add an existing backend with different settings.
// Its kind is [ErrAlreadyExists].
type BackendExistsError struct {
	// Service is the name of the service, or its address if it has no name.
	Service  string
	Existing Backend
}

func (e *BackendExistsError) Error() string {
	return fmt.Sprintf("%s already has backend %s, with %s", e.Service, e.Existing.Address, formatBackend(e.Existing))
}

func (e *BackendExistsError) Unwrap() error { return ErrAlreadyExists }

// An UnknownBackendError reports an attempt to update a backend that the service does not have.
// Its kind is [ErrUnknownBackend].
type UnknownBackendError struct {
	// Service is the name of the service, or its address if it has no name.
	Service string
	Address Endpoint
}

func (e *UnknownBackendError) Error() string {
	return fmt.Sprintf("%s has no backend %s", e.Service, e.Address)
}

func (e *UnknownBackendError) Unwrap() error { return ErrUnknownBackend }
