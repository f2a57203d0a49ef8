#!/bin/sh
# Compiles the XDP programs and generates their Go types. Run it through `make generate`, which sets
# the compiler and its flags.
set -eu

# The C types that the Go code uses.
balancer_types='
	address adoption backend backend_flag backend_mac_key bucket_range capture_filter
	capture_metadata capture_sample counters drop_reason encap_type explain_request explain_result
	family filter_layout filter_node flow_bucket flow_entry flow_import flow_key flow_layout
	flow_phase handled_reason hash_node layout nat_bucket nat_entry nat_interface nat_layout
	nat_phase nat_settings page probe probe_key punt_event punt_reason quic_route reinject_metadata
	service service_feature settings state tracking tracking_counters traffic vip
'
decap_types='address outcome prefix'

# Usage: generate_program GO_PREFIX SOURCE_STEM TYPES
generate_program() {
	type_flags=
	for name in $3; do
		type_flags="$type_flags -type $name"
	done
	# shellcheck disable=SC2086 # type_flags must be split into words.
	go tool bpf2go -target bpfel -output-stem "$2" -no-global-types $type_flags "$1" "$2.c"
}

generate_program Balancer balancer "$balancer_types"
generate_program Decap decap "$decap_types"
