/**
 * @file JSDoc types of the response from /state.json, limited to the fields that the page uses. The Go type
 * pageState and the types of package api define the response. Browsers never load this file.
 */

/**
 * @typedef {object} Traffic Cumulative counters of forwarded traffic.
 * @property {number} packets
 * @property {number} bytes
 * @property {number} connections
 */

/**
 * @typedef {object} ServiceFields
 * @property {string} address The VIP, port and protocol, like 203.0.113.1:80/tcp.
 * @property {string} [name]
 * @property {string} mode
 * @property {string} hash
 * @property {string} tracking
 * @property {{type: string}} health
 * @property {string} fingerprint A digest of the hash table that assigns flows to backends.
 * @property {number} backends The number of backends.
 * @property {number} active_backends
 * @property {boolean} all_down
 * @property {number} slots The number of entries (slots) in the hash table.
 * @property {number} adopting_slots The number of slots whose backend changed recently.
 * @property {number} holding_slots The number of non-adopting slots that have tracked flows on a former backend.
 */

/** @typedef {ServiceFields & Traffic} Service */

/**
 * @typedef {object} BackendFields
 * @property {string} address
 * @property {"active" | "draining" | "down" | "standby"} state
 * @property {boolean} healthy
 * @property {string} [health_since] The time of the last health state transition.
 * @property {string} [problem] The reason why the backend is down.
 * @property {number} weight
 * @property {boolean} [backup]
 * @property {number} [warmth] The percentage of its full share that the backend has during slow start.
 * @property {number} share The backend's fraction of the service's slots, from 0 to 1.
 */

/** @typedef {BackendFields & Traffic} Backend */

/**
 * @typedef {object} LogEvent
 * @property {string} time
 * @property {string} level
 * @property {string} message
 * @property {Record<string, string | number>} [attrs]
 */

/**
 * @typedef {object} BGPStatus
 * @property {number} asn
 * @property {{address: string, asn: number, state: string, established: boolean, bfd?: string}[] | null} peers
 * @property {{vip: string, demoted: boolean}[] | null} routes
 */

/** @typedef {{address: string, self?: boolean, connected: boolean, drained: boolean}} ClusterMember */

/** @typedef {{members: ClusterMember[], disagreements: string[] | null}} ClusterStatus */

/**
 * @typedef {object} PageState Times are RFC 3339 strings.
 * @property {string} time The time at which the counters were read.
 * @property {string} started The start time of the daemon.
 * @property {string} host
 * @property {string} version
 * @property {string} [unready] The reason why the balancer is not ready for traffic.
 * @property {boolean} drained Whether an operator has taken the balancer out of service.
 * @property {string[]} notes
 * @property {{name: string, xdp: string}[]} interfaces
 * @property {number} flows_live The number of unexpired entries in the flow table.
 * @property {number} max_flows
 * @property {Record<string, number>} drops Cumulative packet counts by drop reason.
 * @property {Service[]} services
 * @property {string} [selected_service] The address of the service whose details are shown.
 * @property {Backend[]} backends The backends of the selected service.
 * @property {Record<string, number>} down_counts The number of backends that are down, by service address.
 * @property {LogEvent[]} events The recent events, newest first.
 * @property {BGPStatus} [bgp]
 * @property {ClusterStatus} [cluster]
 */

export {};
