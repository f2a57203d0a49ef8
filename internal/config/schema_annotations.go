package config

import (
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/quiclb"
)

// buildKeyAnnotations returns the description of each key of a services file, and the JSON Schema
// constraints that its Go type does not imply.
func buildKeyAnnotations() map[string]Schema {
	describe := func(description string) Schema { return Schema{"description": description} }
	describeInteger := func(minimum, maximum int, description string) Schema {
		return Schema{"description": description, "minimum": minimum, "maximum": maximum}
	}
	describeCheckText := func(description string) Schema {
		return Schema{"description": description, "maxLength": spec.MaxCheckTextLength}
	}
	return map[string]Schema{
		"services": {
			"description": "All services of the load balancer. An empty list removes every service.",
			"maxItems":    spec.MaxServices,
		},
		"address": describe("A service's VIP, port and protocol, or a backend's IP address, " +
			"which may have a port in mode nat."),
		"name": {
			"description": "A name that commands accept in place of the address.",
			"pattern":     "^([A-Za-z0-9][A-Za-z0-9._-]{0,62})?$",
		},
		"mode": describe("The method of forwarding packets to the backends."),
		"preserve_client": describe("Whether mode nat keeps the clients' source addresses. " +
			"The backends must then route replies through the load balancer."),
		"hash":         describe("The consistent hashing algorithm that assigns slots to backends."),
		"affinity":     describe("The traffic that stays on one backend: a flow, a client or a QUIC connection."),
		"tracking":     describe("Which flows get an entry in the flow table."),
		"idle_timeout": describe("The time without packets after which a flow entry expires."),
		"health":       describe("The health check of the backends."),
		"on_down":      describe("The policy for the existing connections of a backend that is down."),
		"slow_start":   describe("The time over which a new or recovered backend ramps up to its full share."),
		"mtu":          describeInteger(0, spec.MaxMTU, "The path MTU of tunnels, or 0 to discover it."),
		"slots":        describeInteger(2, spec.MaxSlots, "The size of the hash table, a prime number."),

		"allow": describe("The only source prefixes to accept. The longest match in allow or deny decides."),
		"deny":  describe("The source prefixes to drop."),
		"client_rate": describeInteger(0, spec.MaxClientRate,
			"The limit on new connections per second from one IPv4 address or IPv6 /64, or 0 for no limit."),
		"service_rate": describeInteger(0, spec.MaxServiceRate,
			"The limit on new connections per second from all clients, or 0 for no limit."),

		"quic_config": describeInteger(0, quiclb.MaxConfigID, "The config ID in QUIC connection IDs."),
		"server_id_length": describeInteger(0, quiclb.MaxServerIDLength,
			"The length of each server ID in QUIC connection IDs, in bytes. The default is 4."),
		"server_id": {
			"description": "The backend's ID in QUIC connection IDs, in hex. The default is the end of its address.",
			"pattern":     "^([0-9a-f]{2}){0,15}$",
		},

		"backends": {"description": "The servers of the service.", "maxItems": spec.MaxBackends},
		"weight":   describeInteger(0, spec.MaxWeight, "The backend's relative share of the slots."),
		"backup":   describe("Whether the backend serves only while no primary backend can."),
		"drain":    describe("Whether the backend receives no new connections. If omitted, the current value stays."),
		"bucket": describeInteger(0, spec.MaxBackends,
			"The backend's number in jump hashing. If omitted, the current value stays."),

		"type":     describe("The protocol of the health check."),
		"port":     describe("The port to probe. The default is the service's port."),
		"interval": describe("The time between probes."),
		"timeout":  describe("The time after which a probe fails."),
		"jitter":   describe("The maximum random time by which a probe runs early."),
		"rise":     describeInteger(1, spec.MaxCheckThreshold, "The consecutive successes that mark a backend up."),
		"fall":     describeInteger(1, spec.MaxCheckThreshold, "The consecutive failures that mark a backend down."),
		"path": {
			"description": "The path of the HTTP request.",
			"maxLength":   spec.MaxCheckTextLength,
			"pattern":     "^/[^ ]*$",
		},
		"host":     describeCheckText("The HTTP Host header, and the name that the TLS certificate must match."),
		"status":   describe("The HTTP status codes that count as success."),
		"body":     describeCheckText("Text that the HTTP response body must contain."),
		"tls":      describe("Whether the gRPC check uses TLS."),
		"insecure": describe("Whether to skip the verification of the TLS certificate."),
		"ca_file":  describe("The file of the trusted certificate authorities, which replace those of the system."),
		"service":  describeCheckText("The service name in the gRPC health request."),
		"query":    describe("The name in the DNS question."),
		"record":   describe("The record type in the DNS question."),
		"send":     describeCheckText("The payload of the UDP request: text, or bytes in the form hex:00ff."),
		"expect":   describeCheckText("The payload that the UDP response must contain."),
	}
}
