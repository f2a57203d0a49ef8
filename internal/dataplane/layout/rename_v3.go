package layout

// version3Renames lists the differences between layout 2, of lbctl 0.1.0, and layout 3. A layout is the format of the
// pinned BPF maps. Only names changed: each key is an obsolete C name that maps pinned by 0.1.0 contain, and its value
// is the current name, which the headers in bpf/ document.
var version3Renames = renameTable{
	version: 3,
	fields: map[string]string{
		"state.settings.secret":       "hash_secret",
		"state.settings.macs":         "local_macs",
		"state.settings.last_in_step": "last_sync_time",

		"state.services.listing":          "node",
		"state.services.listing.selector": "key",
		"state.services.listing.next":     "next_id",
		"state.services.seed":             "hash_seed",
		"state.services.slots":            "slot_count",
		"state.services.page":             "page_index",
		"state.services.groups":           "backend_groups",
		"state.services.unrecorded_until": "untracked_until",
		"state.services.used_elsewhere":   "used_by_peer",
		"state.services.recipe":           "config_hash",
		"state.services.warming":          "slow_start_hash",

		"state.vips.listing":          "node",
		"state.vips.listing.selector": "key",
		"state.vips.listing.next":     "next_id",
		"state.vips.ranges":           "first_range_service",
		"state.vips.local":            "is_local",

		"state.nat.least_mtu":     "min_mtu",
		"state.nat.source_counts": "snat_address_counts",
		"state.nat.sources":       "snat_addresses",
		"state.nat.cursors":       "port_cursors",
		"state.nat.ports":         "snat_ports",
		"state.nat.backends":      "backend_usage",

		"page.backends.wrapping": "encap_type",
		"page.backends.warmth":   "slow_start_percent",
		"page.hot":               "slot_owners",
		"page.cold":              "slot_adoptions",
		"page.cold.previous":     "previous_owner",
		"page.cold.since":        "start_time",

		"nat_bucket.cells":             "entries",
		"nat_bucket.cells.key.service": "service_id",
		"nat_bucket.cells.own_mac":     "local_mac",
		"nat_bucket.cells.backend":     "backend_id",
		"nat_bucket.cells.mark":        "sequence_or_start_time",
		"nat_bucket.cells.source_port": "snat_port",
		"nat_bucket.cells.source":      "snat_index",
		"nat_bucket.links":             "forward_index",

		"flow_bucket.ways.key.service": "service_id",
		"service_budgets.word":         "state",

		// The empty path element is an anonymous struct.
		"fragment_entry..made":    "created_at",
		"fragment_entry..service": "service_id",
		"fragment_entry..backend": "backend_id",
	},
	enums: map[string]string{
		"wrapping": "encap_type",
		"handling": "handled_reason",
	},
	constants: map[string]string{
		"DIRECTORY_BITS": "HASH_TABLE_BITS",
		"DIRECTORY_SIZE": "HASH_TABLE_SIZE",
		"MAX_CHAIN":      "MAX_CHAIN_LENGTH",
		"MAX_RANGES":     "MAX_PORT_RANGES",
		"MAX_MACS":       "MAX_LOCAL_MACS",

		"SERVICE_TRANSLATES":       "SERVICE_NAT",
		"SERVICE_PRESERVES_CLIENT": "SERVICE_PRESERVE_CLIENT",
		"SERVICE_FILTERS":          "SERVICE_SOURCE_FILTER",
		"SERVICE_LIMITS_RATE":      "SERVICE_RATE_LIMIT",
		"SERVICE_ROUTES_QUIC":      "SERVICE_QUIC_ROUTING",

		"WRAP_NONE":       "ENCAP_NONE",
		"WRAP_IPV4":       "ENCAP_IPV4",
		"WRAP_IPV6":       "ENCAP_IPV6",
		"WRAP_GUE_IPV4":   "ENCAP_GUE_IPV4",
		"WRAP_GUE_IPV6":   "ENCAP_GUE_IPV6",
		"WRAP_TRANSLATED": "ENCAP_NAT",

		"BACKEND_GUEST": "BACKEND_PEER_ONLY",
		"DROP_REASONS":  "DROP_REASON_COUNT",
		"HANDLINGS":     "HANDLED_REASON_COUNT",
		"FLOW_BORROWED": "FLOW_SYNCED",
		"FLOW_SHARINGS": "FLOW_SYNCS_PER_TIMEOUT",

		"NAT_CELLS_PER_BUCKET":   "NAT_ENTRIES_PER_BUCKET",
		"NAT_LINKS_PER_BUCKET":   "NAT_INDEX_WAYS",
		"NAT_SOURCES_PER_FAMILY": "SNAT_ADDRESSES_PER_FAMILY",
		"NAT_INTERFACES":         "NAT_MAX_INTERFACES",
		"NAT_CURSORS":            "NAT_PORT_CURSORS",
		"NAT_ROUTE_SOURCE":       "SNAT_INDEX_ROUTE",
		"NAT_CLIENT_SOURCE":      "SNAT_INDEX_CLIENT",
		"NAT_SHARES_SOURCE":      "NAT_USAGE_SNAT",
		"NAT_PRESERVES_CLIENT":   "NAT_USAGE_PRESERVE_CLIENT",
		"NAT_REFRESH_FRACTION":   "NAT_REFRESH_DIVISOR",
		"NAT_ASKED":              "NAT_SYN_SENT",
		"NAT_ANSWERED":           "NAT_SYN_RECV",
	},
}
