//go:build linux

package report

// A revision is the old and the new configuration of one service in a transaction. An apply is a request that replaces
// all services, as "lbctl apply" sends. A slot is a bucket of a service's hash table, and it moves when it gets another
// backend. Cut lists the backends whose connections a change breaks.

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/spec"
)

// DescribeTransaction returns one result per revision of a committed transaction. notes is the result of
// [Reporter.ListChangeNotes].
func DescribeTransaction(transaction *reconcile.Transaction, notes [][]string) []api.Result {
	results := make([]api.Result, len(transaction.Revisions))
	for i, revision := range transaction.Revisions {
		results[i] = describeRevision(transaction, revision, notes[i])
	}
	return results
}

func describeRevision(transaction *reconcile.Transaction, revision *reconcile.Revision, notes []string) api.Result {
	service := revision.Service()
	result := newResult(service.String(), getAction(transaction.Change, revision), transaction.DryRun)
	result.Changed = revision.IsChange()
	result.Slots = service.Slots
	result.Cut = append(result.Cut, revision.CutBackends...)
	if revision.IsRemoval() {
		result.SlotsMoved = service.Slots
		result.ShareMoved = 1
		return result
	}
	result.SlotsMoved = revision.MovedSlotCount
	result.ShareMoved = float64(revision.MovedSlotCount) / float64(service.Slots)
	result.Backends = append(result.Backends, service.Differences(revision.Old)...)

	// The diff of an added service shows the settings that differ from the defaults.
	baseline := revision.Old
	if revision.IsAddition() {
		baseline = spec.NewService(service.Address)
	}
	result.Diff = append(result.Diff, baseline.Diff(service)...)

	for _, backend := range revision.AddedBackends().Endpoints() {
		key := spec.BackendKey{Service: service.Address, Backend: backend}
		if state, isChecked := transaction.InitialHealth[key]; isChecked {
			check := api.FirstCheck{Backend: backend, Passed: state.Up, Reason: state.Reason}
			result.Checks = append(result.Checks, check)
		}
	}
	result.Notes = append(result.Notes, notes...)
	if revision.CutsUntrackedFlows {
		result.Notes = append(result.Notes, "with tracking none, the connections in the slots that move are cut")
	}
	return result
}

// newResult returns a result whose lists are empty rather than nil, so that they are encoded as [].
func newResult(service string, action api.Action, dryRun bool) api.Result {
	return api.Result{
		Service:  service,
		Action:   action,
		DryRun:   dryRun,
		Backends: []spec.Endpoint{},
		Cut:      []spec.Endpoint{},
		Diff:     []spec.Difference{},
		Checks:   []api.FirstCheck{},
		Notes:    []string{},
	}
}

// getAction returns change.Action. If change is nil, as it is for an apply, it derives the action from revision.
func getAction(change *api.Change, revision *reconcile.Revision) api.Action {
	switch {
	case change != nil:
		return change.Action
	case revision.IsAddition():
		return api.AddService
	case revision.IsRemoval():
		return api.RemoveService
	}
	return api.SetService
}

// DescribeRedundantRemoval returns the result of removing a service that does not exist. Such a removal succeeds,
// so that every request is safe to repeat.
func DescribeRedundantRemoval(change api.Change) api.Result {
	result := newResult(change.Service, change.Action, change.DryRun)
	result.Notes = append(result.Notes,
		fmt.Sprintf("there is no service %q; 'lbctl service list' shows the existing services", change.Service))
	return result
}

// SummarizeApply returns the result of an apply request. The results slice has one element per service that the request
// changed.
func SummarizeApply(apply api.Apply, results []api.Result) api.ApplyResult {
	unchangedCount := len(apply.Services)
	for _, result := range results {
		if result.Action != api.RemoveService {
			unchangedCount--
		}
	}
	return api.ApplyResult{
		Changed:   len(results) > 0,
		DryRun:    apply.DryRun,
		Services:  results,
		Unchanged: unchangedCount,
	}
}

// ListEventAttrs returns the attributes of the event that records result, as key-value pairs for log/slog.
func ListEventAttrs(result api.Result) []any {
	attrs := []any{"service", result.Service}
	if len(result.Backends) > 0 {
		attrs = append(attrs, "backends", FormatList(result.Backends))
	}
	if result.Action == api.SetService || result.Action == api.SetBackends {
		differences := make([]string, len(result.Diff))
		for i, d := range result.Diff {
			differences[i] = fmt.Sprintf("%s: %s -> %s", d.Key, cmp.Or(d.From, "none"), cmp.Or(d.To, "none"))
		}
		attrs = append(attrs, "diff", FormatList(differences))
	}
	return append(attrs, "slots_moved", result.SlotsMoved)
}

// FormatList joins the first few items with commas for a log line, and counts the remaining items.
func FormatList[T any](items []T) string {
	const maxItems = 8
	var texts []string
	for _, item := range items[:min(maxItems, len(items))] {
		texts = append(texts, fmt.Sprint(item))
	}
	if len(items) > maxItems {
		texts = append(texts, fmt.Sprintf("and %d more", len(items)-maxItems))
	}
	return strings.Join(texts, ", ")
}
