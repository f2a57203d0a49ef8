package spec

// A Patch is a partial update of [Settings]. A nil field leaves its setting unchanged.
type Patch struct {
	Name           *string   `json:"name,omitzero"`
	Mode           *Mode     `json:"mode,omitzero"`
	PreserveClient *bool     `json:"preserve_client,omitzero"`
	Hash           *Hash     `json:"hash,omitzero"`
	Affinity       *Affinity `json:"affinity,omitzero"`
	MTU            *int      `json:"mtu,omitzero"`
	Slots          *int      `json:"slots,omitzero"`
	Tracking       *Tracking `json:"tracking,omitzero"`
	IdleTimeout    *Duration `json:"idle_timeout,omitzero"`
	Health         *Health   `json:"health,omitzero"`
	OnDown         *OnDown   `json:"on_down,omitzero"`
	SlowStart      *Duration `json:"slow_start,omitzero"`
	QUICConfig     *int      `json:"quic_config,omitzero"`
	ServerIDLength *int      `json:"server_id_length,omitzero"`
	ClientRate     *int      `json:"client_rate,omitzero"`
	ServiceRate    *int      `json:"service_rate,omitzero"`
	Allow          *Prefixes `json:"allow,omitzero"`
	Deny           *Prefixes `json:"deny,omitzero"`
}

// Validate returns an error if p contains a value that is invalid for every service.
func (p Patch) Validate() error {
	settings := newDefaultSettings(TCP)
	applyPatch(&settings, p)
	return validateSettings(settings, TCP)
}

func applyPatch(settings *Settings, patch Patch) {
	assignIfSet(&settings.Name, patch.Name)
	assignIfSet(&settings.Mode, patch.Mode)
	assignIfSet(&settings.PreserveClient, patch.PreserveClient)
	assignIfSet(&settings.Hash, patch.Hash)
	assignIfSet(&settings.Affinity, patch.Affinity)
	assignIfSet(&settings.MTU, patch.MTU)
	assignIfSet(&settings.Slots, patch.Slots)
	assignIfSet(&settings.Tracking, patch.Tracking)
	assignIfSet(&settings.IdleTimeout, patch.IdleTimeout)
	assignIfSet(&settings.Health, patch.Health)
	assignIfSet(&settings.OnDown, patch.OnDown)
	assignIfSet(&settings.SlowStart, patch.SlowStart)
	assignIfSet(&settings.QUICConfig, patch.QUICConfig)
	assignIfSet(&settings.ServerIDLength, patch.ServerIDLength)
	assignIfSet(&settings.ClientRate, patch.ClientRate)
	assignIfSet(&settings.ServiceRate, patch.ServiceRate)
	assignIfSet(&settings.Allow, patch.Allow)
	assignIfSet(&settings.Deny, patch.Deny)
}

// assignIfSet copies *source to *destination unless source is nil.
func assignIfSet[T any](destination, source *T) {
	if source != nil {
		*destination = *source
	}
}
