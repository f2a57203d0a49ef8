//go:build linux

package reconcile

// Review is the step that rejects a request before anything is written. A disruptive change is one that cuts (breaks)
// established connections. newFixture (fixture_test.go) returns a reconciler with three services in mode l2, which
// forwards by MAC address.

import (
	"errors"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netstate"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// noHealthCheck is for services on a port range, which have no default port to check.
var noHealthCheck = spec.Patch{Health: new(spec.NewHealth(spec.NoCheck, spec.DefaultCheckInterval))}

func newSettingsChange(action api.Action, service string, settings spec.Patch) Request {
	return NewChangeRequest(api.Change{Action: action, Service: service, Settings: settings})
}

func TestRejectedRequestChangesNothing(t *testing.T) {
	natMode := spec.Patch{Mode: new(spec.NAT)}
	for _, test := range []struct {
		name     string
		request  Request
		expected error
	}{
		{"unknown service", newBackendChange(api.AddBackends, serviceD, backendA), spec.ErrUnknownService},
		{"unknown backend", newBackendChange(api.DrainBackends, serviceA, backendC), spec.ErrUnknownBackend},
		{"unknown action", newBackendChange("backend.rename", serviceA, backendA), spec.ErrInvalidArgument},
		{"no backend setting", newBackendChange(api.SetBackends, serviceA, backendA), spec.ErrInvalidArgument},
		{"existing service", newSettingsChange(api.AddService, serviceA.String(), natMode), spec.ErrAlreadyExists},
		{"no service list", NewApplyRequest(api.Apply{}), spec.ErrInvalidArgument},
		{"duplicate", newApply(declareService(serviceA), declareService(serviceA)), spec.ErrInvalidArgument},
		{"routed backend in mode l2", newBackendChange(api.AddBackends, serviceA, backendC), ErrNotOnLink},
		{"no free SNAT port", newSettingsChange(api.SetService, serviceA.String(), natMode), ErrTooFewSNATPorts},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t)
			f.fakeResolver.paths[backendC.Addr] = netstate.Path{IsViaGateway: true}
			original := f.ListServices()
			if _, err := f.execute(test.request); !errors.Is(err, test.expected) {
				t.Errorf("got the error %v, expected %v", err, test.expected)
			}
			f.expectSpec(original)
			f.expectConverged()
		})
	}
}

func TestLocalBackendIsRejectedInModeNAT(t *testing.T) {
	f := newFixture(t)
	f.fakeResolver.paths[backendA.Addr] = netstate.Path{IsOnLinkOrLocal: true, NextHop: plan.NextHop{Local: true}}
	_, err := f.execute(newSettingsChange(api.SetService, serviceA.String(), spec.Patch{Mode: new(spec.NAT)}))
	expectErrorKind(t, err, HostUnsupported)
	if _, ok := errors.AsType[*LocalNATBackendError](err); !ok {
		t.Errorf("got the error %v, expected a LocalNATBackendError", err)
	}
}

func TestDisruptiveChangeRequiresForce(t *testing.T) {
	for name, request := range map[string]Request{
		"affinity":   newSettingsChange(api.SetService, serviceA.String(), spec.Patch{Affinity: new(spec.ByClient)}),
		"host ports": newSettingsChange(api.AddService, fakeHostAddress.String()+":*", noHealthCheck),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.dataPlane.hasTraffic = true
			original := f.ListServices()
			_, err := f.execute(request)
			expectErrorKind(t, err, DisruptiveChange)

			request.DryRun = true
			revision := f.mustExecute(request).Revisions[0]
			expectErrorKind(t, revision.Disruption, DisruptiveChange)
			if !slices.Equal(revision.CutBackends, revision.Old.Endpoints()) {
				t.Errorf("the dry run cuts %v, expected %v", revision.CutBackends, revision.Old.Endpoints())
			}
			f.expectSpec(original)

			request.DryRun = false
			request.Force = true
			f.mustExecute(request)
			f.expectConverged()
		})
	}
}

func TestSNATPoolExcludesPortsOfServiceOnSNATAddress(t *testing.T) {
	f := newFixture(t)
	for port := range uint16(2 * MinSNATPorts) {
		f.freePorts = append(f.freePorts, 10000+port)
	}
	f.mustExecute(newSettingsChange(api.SetService, serviceA.String(), spec.Patch{Mode: new(spec.NAT)}))
	f.mustExecute(newSettingsChange(api.AddService, fakeHostAddress.String()+":10000-10099", noHealthCheck))
	if expected := f.freePorts[100:]; !slices.Equal(f.dataPlane.snatPorts, expected) {
		t.Errorf("the data plane has %d SNAT ports, expected the %d from port %d",
			len(f.dataPlane.snatPorts), len(expected), expected[0])
	}
}
