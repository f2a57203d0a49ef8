package spec

// Declared is a service as a configuration file declares it. The config struct tags tell the
// file parser which keys are required, and which value may be written in place of the whole object.
type Declared struct {
	Address Address `json:"address" config:"required"`
	// Patch applies to the default settings, not to the current settings of the service.
	Patch
	Backends []DeclaredBackend `json:"backends"`
}

// A DeclaredBackend is a backend as a configuration file declares it.
type DeclaredBackend struct {
	Address Endpoint `json:"address" config:"required,short"`
	// Weight is 1 if it is nil.
	Weight   *int     `json:"weight,omitzero"`
	Backup   bool     `json:"backup,omitzero"`
	ServerID ServerID `json:"server_id,omitzero"`
	// Drain stops new connections to the backend. If it is nil, an existing backend keeps its drain state.
	Drain *bool `json:"drain,omitzero"`
	// Bucket is the backend's number in jump consistent hashing. If it is 0, an existing backend keeps its bucket.
	Bucket int `json:"bucket,omitzero"`
}

// Over returns the service that d declares, as the replacement for current. Drain flags and buckets that
// d omits come from current, which is the zero Service if the service does not exist yet.
func (d Declared) Over(current Service) Service {
	service := NewService(d.Address)
	applyPatch(&service.Settings, d.Patch)
	declaredBuckets := map[int]bool{}
	for _, declared := range d.Backends {
		declaredBuckets[declared.Bucket] = true
	}
	backends := make([]Backend, len(d.Backends))
	for i, declared := range d.Backends {
		backend := Backend{
			Address:  declared.Address,
			Weight:   DefaultWeight,
			Backup:   declared.Backup,
			Bucket:   declared.Bucket,
			ServerID: declared.ServerID,
		}
		if index, found := current.Find(declared.Address); found {
			existing := current.Backends[index]
			backend.Drain = existing.Drain
			if declared.Bucket == 0 && !declaredBuckets[existing.Bucket] {
				backend.Bucket = existing.Bucket
			}
		}
		assignIfSet(&backend.Weight, declared.Weight)
		assignIfSet(&backend.Drain, declared.Drain)
		backends[i] = backend
	}
	SortBackends(backends)
	return service.withBackends(backends)
}
