//go:build linux

package report

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/dataplane/capture"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/netstate"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/store"
)

// DescribeFailure returns the API's form of err: an error code, and a message that includes the remedy.
func DescribeFailure(err error) api.Failure {
	return api.Failure{Error: AddRemedy(err).Error(), Code: classifyError(err)}
}

// classifyError is the only mapping from the lower layers' errors to API error codes. The first matching case applies.
func classifyError(err error) api.ErrorCode {
	if apiErr, ok := errors.AsType[*api.Error](err); ok {
		return apiErr.Code
	}
	var kind reconcile.ErrorKind
	if transactionErr, ok := errors.AsType[*reconcile.Error](err); ok {
		kind = transactionErr.Kind
	}
	isStoreFailure := kind == reconcile.StoreFailure || errors.Is(err, store.ErrWriteFailed)
	_, isSystemCallFailure := errors.AsType[syscall.Errno](err)
	switch {
	case isStoreFailure && matchesAny(err, syscall.ENOSPC, syscall.EDQUOT):
		return api.CodeStorageFull
	case isStoreFailure:
		return api.CodeStorageFailure
	case kind == reconcile.DisruptiveChange:
		return api.CodeDisruptiveChange
	case kind == reconcile.HostUnsupported:
		return api.CodeHostUnsupported
	case errors.Is(err, spec.ErrUnknownService):
		return api.CodeUnknownService
	case errors.Is(err, spec.ErrUnknownBackend):
		return api.CodeUnknownBackend
	case matchesAny(err, spec.ErrLimitExceeded, servicemap.ErrCapacityExhausted, loader.ErrOutOfMemory):
		return api.CodeCapacityExhausted
	case matchesAny(err, spec.ErrInvalidArgument, spec.ErrAlreadyExists, capture.ErrInvalidFilter):
		return api.CodeInvalidRequest
	case matchesAny(err, capture.ErrAlreadyRunning, context.Canceled, context.DeadlineExceeded):
		return api.CodeUnavailable
	case kind == reconcile.DataPlaneFailure || isSystemCallFailure:
		return api.CodeKernelFailure
	}
	return api.CodeInternal
}

func matchesAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// sentinelRemedies has the remedies that contain no value from the error.
var sentinelRemedies = []struct {
	err    error
	remedy string
}{
	{spec.ErrUnknownService, "'lbctl service list' shows the names and addresses, and 'lbctl service add' creates one"},
	{reconcile.ErrNotOnLink, "to reach other networks, use --mode ipip, gue or nat"},
	{reconcile.ErrTooFewSNATPorts, "reserve ports, for example with " +
		"'sysctl -w net.ipv4.ip_local_reserved_ports=1024-32767', or specify a --nat-source that is not a VIP"},
	{reconcile.ErrSpecMissing, "specify the --state-dir that the services were added with, " +
		"or run 'lbctl unload' to remove them"},
	{loader.ErrOutOfMemory, "free some memory or lower --max-flows"},
	{loader.ErrLayoutUnreadable, "forwarding continues; to start with empty maps, run 'lbctl unload', " +
		"which stops forwarding"},
	{loader.ErrLayoutTooNew, "forwarding continues; run the lbctl that created the maps, or a later one"},
	{loader.ErrLayoutIncompatible, "forwarding continues; run the lbctl that created the maps, " +
		"or move the traffic away and run 'lbctl unload'"},
	{xdp.ErrBadPinDir, "to use another directory, specify --pin-dir"},
	{xdp.ErrForeignProgram, "if the program is lbctl's, specify the same --pin-dir, " +
		"or run 'lbctl unload' or 'lbctl decap --remove' with the --pin-dir that it was attached with"},
	{servicemap.ErrNotInstalled, "restart the daemon"},
	{reconcile.ErrRollbackFailed, "restart the daemon"},
}

// AddRemedy appends to the message of err the flags and commands that fix its cause, which the lower layers do not
// name. It returns err itself if err is nil or has no such remedy. Call it once per error, where the error is shown to
// the operator.
func AddRemedy(err error) error {
	remedies := listValueRemedies(err)
	for _, entry := range sentinelRemedies {
		if errors.Is(err, entry.err) {
			remedies = append(remedies, entry.remedy)
		}
	}
	for _, remedy := range remedies {
		err = fmt.Errorf("%w; %s", err, remedy)
	}
	return err
}

// listValueRemedies returns the remedies that depend on the fields of a typed error.
func listValueRemedies(err error) []string {
	var remedies []string
	if e, ok := errors.AsType[*reconcile.Error](err); ok && e.Kind == reconcile.DisruptiveChange {
		remedies = append(remedies, "add --force to proceed")
	}
	if e, ok := errors.AsType[*reconcile.ServiceExistsError](err); ok {
		remedies = append(remedies, fmt.Sprintf("change them with 'lbctl service set %s'", e.Existing))
	}
	if e, ok := errors.AsType[*spec.UnknownBackendError](err); ok {
		remedies = append(remedies, fmt.Sprintf("'lbctl backend list %s' shows its backends", e.Service))
	}
	if _, ok := errors.AsType[*spec.BackendExistsError](err); ok {
		remedies = append(remedies, "change it with 'lbctl backend set'")
	}
	if e, ok := errors.AsType[netstate.UnattachedInterfaceError](err); ok {
		remedies = append(remedies, fmt.Sprintf("restart the daemon with --interface %s as well", e.InterfaceName))
	}
	if e, ok := errors.AsType[*loader.FlowCapacityError](err); ok {
		remedies = append(remedies, fmt.Sprintf("forwarding continues; specify --max-flows %d or more, "+
			"or --max-flows %d to keep the current table", e.LiveFlows, e.CurrentCapacity))
	}
	return remedies
}
