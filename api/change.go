package api

// An Action is the operation that a [Change] performs. It is also the name of the event that the change logs.
type Action string

// The actions.
const (
	AddService     Action = "service.add"
	SetService     Action = "service.set"
	RemoveService  Action = "service.remove"
	AddBackends    Action = "backend.add"
	RemoveBackends Action = "backend.remove"
	DrainBackends  Action = "backend.drain"
	EnableBackends Action = "backend.enable"
	SetBackends    Action = "backend.set"
)

// A Change is a request to edit one service. It is atomic and idempotent.
type Change struct {
	Action Action `json:"action"`
	// Service is the name or the address of the service.
	Service string `json:"service"`
	// Settings is used by the actions [AddService] and [SetService].
	Settings Patch `json:"settings,omitzero"`
	// Backends lists the backends that a "backend.*" action operates on.
	Backends []Endpoint `json:"backends,omitempty"`
	// Weight, Backup and ServerID apply to [AddBackends] and [SetBackends]. A nil pointer leaves a setting unchanged.
	Weight   *int      `json:"weight,omitempty"`
	Backup   *bool     `json:"backup,omitempty"`
	ServerID *ServerID `json:"server_id,omitempty"`
	// DryRun computes the result without making the change.
	DryRun bool `json:"dry_run,omitempty"`
	// Force allows a change that breaks established connections of the service, or of the balancer's host.
	Force bool `json:"force,omitempty"`
}

// A Result describes the effect of a change on one service. In a dry run it describes the predicted effect.
type Result struct {
	// Service is the service's name, or its address if it has no name.
	Service string `json:"service"`
	// Action is [AddService], [SetService] or [RemoveService] in an [ApplyResult].
	Action Action `json:"action"`
	// Changed is false if the service already had the requested configuration.
	Changed bool `json:"changed"`
	DryRun  bool `json:"dry_run"`
	// Slots is the size of the service's hash table, in which each flow hashes to a slot that names a backend.
	// SlotsMoved is the number of slots that the change assigns to another backend.
	Slots      int `json:"slots"`
	SlotsMoved int `json:"slots_moved"`
	// ShareMoved is SlotsMoved as a fraction of Slots, from 0 to 1.
	ShareMoved float64 `json:"share_moved"`
	// Backends lists the backends that were added, removed or edited.
	Backends []Endpoint `json:"backends"`
	// Cut lists the backends whose established connections the change terminates.
	Cut []Endpoint `json:"cut"`
	// Diff has an element for each changed setting and each changed backend.
	Diff []Difference `json:"diff"`
	// Checks has the result of the first health check of each added backend.
	Checks []FirstCheck `json:"checks"`
	// Notes lists warnings for the operator.
	Notes []string `json:"notes"`
}

// A FirstCheck is the result of a new backend's first health check.
type FirstCheck struct {
	Backend Endpoint `json:"backend"`
	Passed  bool     `json:"passed"`
	// Reason is the cause of a failure.
	Reason string `json:"reason,omitempty"`
}

// An Apply is a request to replace all services atomically.
type Apply struct {
	// Services must not be nil. An empty slice removes every service.
	Services []Declared `json:"services"`
	// DryRun and Force have the same meaning as in a [Change].
	DryRun bool `json:"dry_run,omitempty"`
	Force  bool `json:"force,omitempty"`
}

// An ApplyResult describes the effect of an [Apply]. In a dry run it describes the predicted effect.
type ApplyResult struct {
	Changed bool `json:"changed"`
	DryRun  bool `json:"dry_run"`
	// Services has a result for each changed service, in address order.
	Services []Result `json:"services"`
	// Unchanged is the number of services that already had the requested configuration.
	Unchanged int `json:"unchanged"`
}
