package spec

import "slices"

// Patched returns a copy of s with the settings of patch.
func (s Service) Patched(patch Patch) Service {
	applyPatch(&s.Settings, patch)
	return s.withBackends(slices.Clone(s.Backends))
}

// Add returns a copy of s with a backend for each of endpoints. configure, which may be
// nil, overrides the defaults of each backend. An existing backend is left unchanged, and Add returns a
// [*BackendExistsError] if configure would change it.
func (s Service) Add(endpoints []Endpoint, configure func(*Backend)) (Service, error) {
	backends := slices.Clone(s.Backends)
	for _, endpoint := range endpoints {
		i, exists := s.Find(endpoint)
		backend := Backend{Address: endpoint, Weight: DefaultWeight}
		if exists {
			backend = s.Backends[i]
		}
		if configure != nil {
			configure(&backend)
		}
		if !exists {
			backends = append(backends, backend)
		} else if backend != s.Backends[i] {
			return s, &BackendExistsError{Service: s.String(), Existing: s.Backends[i]}
		}
	}
	SortBackends(backends)
	return s.withBackends(slices.Compact(backends)), nil
}

// Remove returns a copy of s without the backends at endpoints. It ignores unknown endpoints.
func (s Service) Remove(endpoints []Endpoint) Service {
	backends := slices.Clone(s.Backends)
	for _, endpoint := range endpoints {
		if i, found := s.Find(endpoint); found {
			backends[i] = Backend{}
		}
	}
	return s.withBackends(slices.DeleteFunc(backends, func(backend Backend) bool { return backend == Backend{} }))
}

// Update returns a copy of s with update applied to the backend at each of endpoints.
// It returns an [*UnknownBackendError] for an endpoint that is not a backend of s.
func (s Service) Update(endpoints []Endpoint, update func(*Backend)) (Service, error) {
	backends := slices.Clone(s.Backends)
	for _, endpoint := range endpoints {
		i, found := s.Find(endpoint)
		if !found {
			return s, &UnknownBackendError{Service: s.String(), Address: endpoint}
		}
		update(&backends[i])
	}
	return s.withBackends(backends), nil
}

// withBackends returns s with its Backends set to backends. It retains that slice, and updates each Bucket, which
// is the backend's number in jump consistent hashing and is 0 with any other algorithm.
func (s Service) withBackends(backends []Backend) Service {
	if s.Hash == Jump {
		assignBuckets(backends)
	} else {
		for i := range backends {
			backends[i].Bucket = 0
		}
	}
	s.Backends = backends
	return s
}

// assignBuckets gives the lowest unused jump hash buckets to the backends that have none, in order.
func assignBuckets(backends []Backend) {
	used := map[int]bool{}
	for _, backend := range backends {
		used[backend.Bucket] = true
	}
	nextBucket := 1
	for i := range backends {
		if backends[i].Bucket != 0 {
			continue
		}
		for used[nextBucket] {
			nextBucket++
		}
		backends[i].Bucket = nextBucket
		nextBucket++
	}
}
