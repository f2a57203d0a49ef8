package api

import (
	"errors"

	"github.com/lbctl/lbctl/internal/spec"
)

// ErrUnreachable matches, with [errors.Is], an error whose code is [CodeUnreachable].
var ErrUnreachable = errors.New("no daemon answers")

// ErrUnknownService matches, with [errors.Is], an error whose code is [CodeUnknownService].
var ErrUnknownService = spec.ErrUnknownService

// An ErrorCode classifies a failed request. Later releases may add codes.
type ErrorCode string

// The codes that the daemon sends.
const (
	// CodeInvalidRequest means that the request is malformed, has an invalid value, or conflicts with the
	// configured services.
	CodeInvalidRequest ErrorCode = "invalid_request"
	// CodeUnknownService means that the request names a service that does not exist.
	CodeUnknownService ErrorCode = "unknown_service"
	// CodeUnknownBackend means that the request names a backend that the service does not have.
	CodeUnknownBackend ErrorCode = "unknown_backend"
	// CodeHostUnsupported means that the request is valid, but the host or its network cannot serve it.
	CodeHostUnsupported ErrorCode = "host_unsupported"
	// CodeUnavailable means that the daemon is stopping or busy. The request is safe to repeat later.
	CodeUnavailable ErrorCode = "unavailable"
	// CodeDisruptiveChange means that the change would break connections, and that the request did not set Force.
	CodeDisruptiveChange ErrorCode = "disruptive_change"
	// CodeCapacityExhausted means that the request exceeds a limit, such as the number of services.
	CodeCapacityExhausted ErrorCode = "capacity_exhausted"
	// CodeStorageFull means that the file system of the state directory has no free space or quota.
	CodeStorageFull ErrorCode = "storage_full"
	// CodeStorageFailure means that writing to the state directory failed for another reason.
	CodeStorageFailure ErrorCode = "storage_failure"
	// CodeKernelFailure means that the kernel failed an operation on a BPF program, a map or netlink.
	CodeKernelFailure ErrorCode = "kernel_failure"
	// CodeInternal is the code of every other failure, and of an error response that has no code (lbctl 0.1.0 sends
	// none).
	CodeInternal ErrorCode = "internal"
)

// The codes that the [Client] assigns when it gets no response.
const (
	// CodeUnreachable means that no daemon listens on the socket, or that the daemon stopped before it responded.
	// Every request is safe to repeat.
	CodeUnreachable ErrorCode = "unreachable"
	// CodePermissionDenied means that the calling user may not open the socket.
	CodePermissionDenied ErrorCode = "permission_denied"
)

// A Failure is the body of an error response, and the last line of a streamed response that fails.
type Failure struct {
	// Error states the cause and the remedy. It is the first field because clients recognize a Failure in a
	// stream by the prefix {"error":.
	Error string    `json:"error"`
	Code  ErrorCode `json:"code,omitempty"`
}

// An Error is a failed request. Use [errors.As] or [errors.AsType] to read the code of an error from a [Client].
type Error struct {
	Code ErrorCode
	// Message states the cause and the remedy. Its wording may change between releases.
	Message string
	// Cause is the underlying error. It is nil if the error was decoded from a [Failure].
	Cause error
}

// NewError returns an error with the given code, which wraps cause and has the same message.
func NewError(code ErrorCode, cause error) *Error {
	return &Error{Code: code, Message: cause.Error(), Cause: cause}
}

// Error returns e.Message.
func (e *Error) Error() string { return e.Message }

// Unwrap returns e.Cause.
func (e *Error) Unwrap() error { return e.Cause }

// Is reports whether target is the sentinel error for e.Code: [ErrUnknownService] or [ErrUnreachable].
func (e *Error) Is(target error) bool {
	return target == ErrUnknownService && e.Code == CodeUnknownService ||
		target == ErrUnreachable && e.Code == CodeUnreachable
}
