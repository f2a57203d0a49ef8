package eventlog

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/lbctl/lbctl/api"
)

type callerKey struct{}

// WithCaller returns a context that attributes the records logged with it to caller.
func WithCaller(ctx context.Context, caller *api.Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// WrapHandler returns a handler that adds each record to the log and then passes it to the next handler. The handler
// holds no lock during that call, so a blocked output does not block the readers of the log.
func (l *Log) WrapHandler(next slog.Handler) slog.Handler { return handler{next: next, log: l} }

type handler struct {
	next slog.Handler
	log  *Log
	// keyPrefix holds the names of the open groups, each followed by a dot.
	keyPrefix string
	// attrs holds the flattened attributes from WithAttrs. Copies of the handler share it, so it is never modified.
	attrs map[string]any
}

func (h handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	caller, _ := ctx.Value(callerKey{}).(*api.Caller)
	event := &api.Event{
		Time:    record.Time,
		Level:   record.Level,
		Message: record.Message,
		Attrs:   h.copyAttrs(),
		By:      caller,
	}
	for attr := range record.Attrs {
		flattenAttrs(event.Attrs, h.keyPrefix, attr)
	}
	h.log.addEvent(event)

	if caller != nil {
		record = record.Clone()
		addCallerAttrs(&record, caller)
	}
	return h.next.Handle(ctx, record)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.next = h.next.WithAttrs(attrs)
	h.attrs = h.copyAttrs()
	flattenAttrs(h.attrs, h.keyPrefix, attrs...)
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.next = h.next.WithGroup(name)
	h.keyPrefix += name + "."
	return h
}

// copyAttrs never returns nil, unlike maps.Clone.
func (h handler) copyAttrs() map[string]any {
	attrs := map[string]any{}
	maps.Copy(attrs, h.attrs)
	return attrs
}

// flattenAttrs stores attrs in the flattened map, with group names and keys joined by dots. It converts every value but
// a boolean or an integer to a string, so that the stored values are immutable and can be encoded as JSON.
func flattenAttrs(flattened map[string]any, keyPrefix string, attrs ...slog.Attr) {
	for _, attr := range attrs {
		switch value := attr.Value.Resolve(); value.Kind() {
		case slog.KindGroup:
			flattenAttrs(flattened, keyPrefix+attr.Key+".", value.Group()...)
		case slog.KindBool, slog.KindInt64, slog.KindUint64:
			flattened[keyPrefix+attr.Key] = value.Any()
		default:
			flattened[keyPrefix+attr.Key] = value.String()
		}
	}
}

func addCallerAttrs(record *slog.Record, caller *api.Caller) {
	record.AddAttrs(slog.String("user", caller.User), slog.Int("pid", caller.PID))
	if caller.Login != "" {
		record.AddAttrs(slog.String("login", caller.Login))
	}
}

// subjectKeys are the attributes that identify the subject of an event, in the order in which they are printed.
var subjectKeys = []string{"service", "peer", "backend", "backends"}

// NewRecord converts event back to a log record. The attributes in subjectKeys come first, the others follow in
// alphabetical order, and those of the caller come last.
func NewRecord(event api.Event) slog.Record {
	keys := slices.SortedFunc(maps.Keys(event.Attrs), func(a, b string) int {
		return cmp.Or(cmp.Compare(getKeyRank(a), getKeyRank(b)), cmp.Compare(a, b))
	})
	record := slog.NewRecord(event.Time, event.Level, event.Message, 0)
	for _, key := range keys {
		record.AddAttrs(slog.Any(key, event.Attrs[key]))
	}
	if event.By != nil {
		addCallerAttrs(&record, event.By)
	}
	return record
}

func getKeyRank(key string) int {
	if index := slices.Index(subjectKeys, key); index >= 0 {
		return index
	}
	return len(subjectKeys)
}
