//go:build linux

package report

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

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

func newTransactionError(kind reconcile.ErrorKind, cause error) error {
	return &reconcile.Error{Kind: kind, Err: cause}
}

func newDataPlaneError(cause error) error {
	return &reconcile.Error{Kind: reconcile.DataPlaneFailure, Err: cause}
}

func TestDescribeFailureAssignsCodeAndRemedy(t *testing.T) {
	_, parseErr := spec.ParseAddress("203.0.113.1:eighty")
	_, findErr := spec.New().Find("shop")
	webService := spec.Service{Name: "web"}
	notOnLinkErr := fmt.Errorf("%w: %w", reconcile.ErrNotOnLink,
		netstate.UnattachedInterfaceError{InterfaceName: "eth1"})
	rollbackErr := fmt.Errorf("%w; %w: %w", newDataPlaneError(syscall.EINVAL),
		reconcile.ErrRollbackFailed, store.ErrWriteFailed)

	for _, test := range []struct {
		err            error
		expectedCode   api.ErrorCode
		expectedRemedy string
	}{
		{parseErr, api.CodeInvalidRequest, ""},
		{capture.ErrInvalidFilter, api.CodeInvalidRequest, ""},
		{&reconcile.ServiceExistsError{Existing: webService}, api.CodeInvalidRequest, "'lbctl service set web'"},
		{&spec.BackendExistsError{}, api.CodeInvalidRequest, "'lbctl backend set'"},
		{findErr, api.CodeUnknownService, "'lbctl service list'"},
		{&spec.UnknownBackendError{Service: "web"}, api.CodeUnknownBackend, "'lbctl backend list web'"},
		{newTransactionError(reconcile.DisruptiveChange, errors.New("in use")), api.CodeDisruptiveChange, "--force"},
		{newTransactionError(reconcile.HostUnsupported, notOnLinkErr), api.CodeHostUnsupported, "--mode ipip"},
		{newTransactionError(reconcile.HostUnsupported, notOnLinkErr), api.CodeHostUnsupported, "--interface eth1"},
		{
			newTransactionError(reconcile.HostUnsupported, reconcile.ErrTooFewSNATPorts),
			api.CodeHostUnsupported, "--nat-source",
		},
		{spec.ErrLimitExceeded, api.CodeCapacityExhausted, ""},
		{newDataPlaneError(servicemap.ErrCapacityExhausted), api.CodeCapacityExhausted, ""},
		{newDataPlaneError(loader.ErrOutOfMemory), api.CodeCapacityExhausted, "--max-flows"},
		{newTransactionError(reconcile.StoreFailure, syscall.ENOSPC), api.CodeStorageFull, ""},
		{fmt.Errorf("%w: %w", store.ErrWriteFailed, syscall.EDQUOT), api.CodeStorageFull, ""},
		{newTransactionError(reconcile.StoreFailure, syscall.EROFS), api.CodeStorageFailure, ""},
		{rollbackErr, api.CodeStorageFailure, "restart the daemon"},
		// The BPF system call returns ENOSPC for a full map, which is not a full disk.
		{newDataPlaneError(syscall.ENOSPC), api.CodeKernelFailure, ""},
		{newDataPlaneError(errors.New("no answer")), api.CodeKernelFailure, ""},
		{syscall.EFAULT, api.CodeKernelFailure, ""},
		{capture.ErrAlreadyRunning, api.CodeUnavailable, ""},
		{context.Canceled, api.CodeUnavailable, ""},
		{api.NewError(api.CodeUnavailable, syscall.EINTR), api.CodeUnavailable, ""},
		{servicemap.ErrNotInstalled, api.CodeInternal, "restart the daemon"},
		{errors.New("untyped"), api.CodeInternal, ""},
	} {
		wrapped := fmt.Errorf("operation: %w", test.err)
		failure := DescribeFailure(wrapped)
		remedy, hasCause := strings.CutPrefix(failure.Error, wrapped.Error())
		if failure.Code != test.expectedCode || !hasCause {
			t.Errorf("%v: got %+v, expected the code %s and the original message", test.err, failure, test.expectedCode)
		}
		if !strings.Contains(remedy, test.expectedRemedy) || test.expectedRemedy == "" && remedy != "" {
			t.Errorf("%v: got the remedy %q, expected %q", test.err, remedy, test.expectedRemedy)
		}
	}
}

func TestAddRemedyCoversStartupErrors(t *testing.T) {
	for err, expected := range map[error]string{
		reconcile.ErrSpecMissing:                        "--state-dir",
		loader.ErrLayoutUnreadable:                      "'lbctl unload'",
		loader.ErrLayoutTooNew:                          "a later one",
		loader.ErrLayoutIncompatible:                    "move the traffic away",
		xdp.ErrBadPinDir:                                "--pin-dir",
		xdp.ErrForeignProgram:                           "'lbctl decap --remove'",
		&loader.FlowCapacityError{CurrentCapacity: 900}: "--max-flows 900 to keep",
	} {
		if actual := AddRemedy(err); !errors.Is(actual, err) || !strings.Contains(actual.Error(), expected) {
			t.Errorf("got %q, expected an error that wraps %q and mentions %s", actual, err, expected)
		}
	}
	if err := AddRemedy(nil); err != nil {
		t.Errorf("AddRemedy(nil) returned %v", err)
	}
}
