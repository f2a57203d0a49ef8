//go:build linux

package daemon

// A capture replaces the attached XDP program with a variant that also samples packets. The event loop is the one
// goroutine that owns the daemon's state. callOnLoop runs a function there.

import (
	"context"
	"errors"
	"log/slog"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/dataplane/capture"
	"github.com/lbctl/lbctl/internal/report"
	"github.com/lbctl/lbctl/internal/spec"
)

// errCountReached ends the read loop of a capture that has delivered the requested number of packets.
var errCountReached = errors.New("the capture reached its packet count")

// Capture implements [api.Inspector]. Only starting and stopping the capture run on the event loop.
func (s *apiServer) Capture(ctx context.Context, query api.CaptureQuery, visit func(api.CaptureRecord) error) error {
	if query.Backend.Port != 0 {
		return spec.Errorf(spec.ErrInvalidArgument,
			"a capture filters backends by address only; specify %s without a port", query.Backend.Addr)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ignoreShutdown := context.AfterFunc(s.shutdown, func() { cancel(errStopping) })
	defer ignoreShutdown()

	session, err := callOnLoop(ctx, s.requests, func() (*capture.Session, error) { return s.startCapture(query) })
	if err != nil {
		return err
	}
	slog.InfoContext(ctx, "capture.start")
	defer s.stopCapture(context.WithoutCancel(ctx), session)

	var packetCount uint
	err = session.Read(ctx, func(sample *capture.Sample, lostCount uint64) error {
		if sample == nil {
			return visit(api.CaptureRecord{Lost: lostCount})
		}
		record := api.CaptureRecord{Packet: report.DescribePacket(sample, s.resolver), Lost: lostCount}
		if err := visit(record); err != nil {
			return err
		}
		packetCount++
		if packetCount == query.Count {
			return errCountReached
		}
		return nil
	})
	if errors.Is(err, errCountReached) {
		return nil
	}
	return err
}

// startCapture runs on the event loop.
func (s *apiServer) startCapture(query api.CaptureQuery) (*capture.Session, error) {
	service, err := s.reporter.ResolveFilter(query.Filter)
	if err != nil {
		return nil, err
	}
	return s.reconciler.StartCapture(capture.Filter{
		Service:    service,
		Client:     query.Client,
		Backend:    query.Backend.Addr,
		Drop:       query.Drop,
		OneIn:      query.OneIn,
		SnapLength: query.SnapLength,
	})
}

// stopCapture attaches the regular program again. If that fails, the capture's program keeps forwarding, and stops
// sampling when the capture's deadline passes.
func (s *apiServer) stopCapture(ctx context.Context, session *capture.Session) {
	_, err := callOnLoop(ctx, s.requests, func() (struct{}, error) {
		return struct{}{}, s.reconciler.StopCapture(session)
	})
	if err != nil {
		slog.ErrorContext(ctx, "the capture program remains attached, and only forwards; restart the daemon",
			"error", err)
	}
	slog.InfoContext(ctx, "capture.stop")
}
