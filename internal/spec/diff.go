package spec

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Difference is one setting or backend that differs between two versions of a service.
type Difference struct {
	// Key is the name of a setting, such as "mode" or "health.path", or "backend ADDRESS".
	Key string `json:"key"`
	// From is empty for an addition.
	From string `json:"from,omitzero"`
	// To is empty for a removal.
	To string `json:"to,omitzero"`
}

// Diff returns the differences from s to next: first the settings, then the backends.
func (s Service) Diff(next Service) []Difference {
	return slices.Concat(
		diffSettings(s.Settings, next.Settings),
		diffFilters(s.Filter, next.Filter),
		diffBackends(s, next),
	)
}

func diffSettings(before, after Settings) []Difference {
	if before == after {
		return nil
	}
	from := flattenSettings(before)
	to := flattenSettings(after)
	fromDefaults := flattenSettings(withDefaultHealth(before))
	toDefaults := flattenSettings(withDefaultHealth(after))
	allKeys := maps.Clone(from)
	maps.Copy(allKeys, to)
	var differences []Difference
	for _, key := range slices.Sorted(maps.Keys(allKeys)) {
		// A health check option is not reported if, in both versions, it has the default value for the check's type.
		isHealthOption := strings.HasPrefix(key, "health.") && key != "health.type"
		isImplied := isHealthOption && from[key] == fromDefaults[key] && to[key] == toDefaults[key]
		if from[key] != to[key] && !isImplied {
			differences = append(differences, Difference{Key: key, From: from[key], To: to[key]})
		}
	}
	return differences
}

func withDefaultHealth(settings Settings) Settings {
	settings.Health = NewHealth(settings.Health.Type, DefaultCheckInterval)
	return settings
}

// flattenSettings maps each JSON key of settings, such as "mode" or "health.path", to its JSON
// value without quotes. It omits the prefix lists, which can be long.
func flattenSettings(settings Settings) map[string]string {
	settings.Filter = Filter{}
	options := json.JoinOptions(
		jsontext.AllowInvalidUTF8(true), jsontext.EscapeForHTML(true), jsontext.EscapeForJS(true))
	values := map[string]string{}
	for keyPrefix, object := range map[string]any{"": settings, "health.": settings.Health} {
		// Neither call can fail for these types.
		data, _ := json.Marshal(object, options)
		var members map[string]jsontext.Value
		_ = json.Unmarshal(data, &members, options)
		for key, value := range members {
			values[keyPrefix+key] = strings.TrimSuffix(strings.TrimPrefix(string(value), `"`), `"`)
		}
	}
	delete(values, "health")
	if settings.Health.Type == NoCheck {
		delete(values, "health.jitter")
	}
	return values
}

func diffFilters(before, after Filter) []Difference {
	var differences []Difference
	addIfChanged := func(key string, from, to Prefixes) {
		if from != to {
			difference := Difference{Key: key, From: from.String(), To: formatPrefixChange(from, to)}
			differences = append(differences, difference)
		}
	}
	addIfChanged("allow", before.Allow, after.Allow)
	addIfChanged("deny", before.Deny, after.Deny)
	return differences
}

// formatPrefixChange returns to.String(). If either set is too long to be listed in full, it also
// names added and removed prefixes.
func formatPrefixChange(from, to Prefixes) string {
	text := to.String()
	if from.Len() == 0 || to.Len() == 0 || max(from.Len(), to.Len()) <= maxPrintedPrefixes {
		return text
	}
	if added := to.subtract(from); len(added) > 0 {
		text += "; adds " + formatPrefixes(added)
	}
	if removed := from.subtract(to); len(removed) > 0 {
		text += "; removes " + formatPrefixes(removed)
	}
	return text
}

func diffBackends(before, after Service) []Difference {
	endpoints := append(before.Endpoints(), after.Endpoints()...)
	slices.SortFunc(endpoints, Endpoint.Compare)
	var differences []Difference
	for _, endpoint := range slices.Compact(endpoints) {
		from := before.getBackendOrZero(endpoint)
		to := after.getBackendOrZero(endpoint)
		if from != to {
			key := "backend " + endpoint.String()
			differences = append(differences, Difference{Key: key, From: formatBackend(from), To: formatBackend(to)})
		}
	}
	return differences
}

func (s Service) getBackendOrZero(endpoint Endpoint) Backend {
	if i, found := s.Find(endpoint); found {
		return s.Backends[i]
	}
	return Backend{}
}

// formatBackend lists the settings of backend. It returns "" for the zero Backend.
func formatBackend(backend Backend) string {
	if backend == (Backend{}) {
		return ""
	}
	text := fmt.Sprint("weight ", backend.Weight)
	if backend.Drain {
		text += ", drained"
	}
	if backend.Backup {
		text += ", backup"
	}
	if backend.Bucket != 0 {
		text += fmt.Sprint(", bucket ", backend.Bucket)
	}
	if backend.ServerID != "" {
		text += ", server id " + string(backend.ServerID)
	}
	return text
}
