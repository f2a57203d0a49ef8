# Prometheus alerting rules for lbctl. List this file under rule_files, and scrape each daemon's --http address
# in a job named lbctl.
groups:
  - name: lbctl
    rules:
      - alert: LbctlDaemonDown
        expr: up{job="lbctl"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The daemon on {{ $labels.instance }} is not responding, so health checks have stopped; start it."

      - alert: LbctlNotReady
        expr: lbctl_ready == 0 and lbctl_drained == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready for traffic; 'lbctl status --check' shows the reason."

      - alert: LbctlServiceAllDown
        expr: lbctl_service_all_down == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Every backend of {{ $labels.service }} is down; see 'lbctl backend list'."

      - alert: LbctlServiceHasNoBackend
        expr: lbctl_service_active_backends == 0 and lbctl_service_all_down == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} has no active backend; add or enable one."

      - alert: LbctlBackendDown
        expr: lbctl_backend_healthy == 0 and lbctl_backend_draining == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} of {{ $labels.service }} is down; see 'lbctl backend list'."

      - alert: LbctlBackendFlapping
        expr: changes(lbctl_backend_healthy[15m]) >= 6 and lbctl_backend_draining == 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} of {{ $labels.service }} is flapping; see 'lbctl events'."

      # The other drop reasons, such as no_service, are excluded because any client can cause them.
      - alert: LbctlDroppingPackets
        expr: |
          rate(lbctl_dropped_packets_total{
            reason=~"no_backend|no_next_hop|no_headroom|nat_full|slow_path_busy"
          }[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops packets ({{ $labels.reason }}); see 'lbctl status'."

      - alert: LbctlFlowTableNearlyFull
        expr: lbctl_flows / lbctl_max_flows > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The flow table of {{ $labels.instance }} is nearly full; raise --max-flows."

      - alert: LbctlNATNearlyFull
        expr: |
          lbctl_nat_most_ports_used / lbctl_nat_ports > 0.8
          or lbctl_nat_connections{state="open"} / ignoring (state) lbctl_max_flows > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            SNAT ports or the NAT table on {{ $labels.instance }} are nearly exhausted;
            add a --nat-source, or raise --max-flows.

      - alert: LbctlFlowsUnrecorded
        expr: rate(lbctl_service_unrecorded_packets_total[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Flows of {{ $labels.service }} are not tracked because the flow table is full; raise --max-flows."

      - alert: LbctlSlowFailover
        expr: histogram_quantile(0.9, rate(lbctl_change_duration_seconds_bucket{cause="health"}[15m])) > 1
        labels: {severity: warning}
        annotations:
          summary: "Failover takes over a second on {{ $labels.instance }}; check its CPU load."

      - alert: LbctlBGPSessionDown
        expr: lbctl_bgp_peer_established == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no BGP session with {{ $labels.peer }}; see 'lbctl status'."

      - alert: LbctlClusterPeerLost
        expr: lbctl_cluster_peer_connected == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} receives no state from {{ $labels.peer }}; see 'lbctl status'."

      - alert: LbctlTablesDiffer
        expr: lbctl_cluster_disagreements > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} and its peers have different tables; apply the same services file to all."
