# Run with: promtool test rules alerts_test.yaml
# Each test checks that an alert is inactive at one time and firing at a later time.
# The input series have one sample per minute.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="lb1",job="lbctl"}', values: 1 0 1 0x5}
      - {series: 'up{instance="lb1",job="other"}', values: 0x8}
    alert_rule_test:
      - {alertname: LbctlDaemonDown, eval_time: 4m}
      - alertname: LbctlDaemonDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: lb1, job: lbctl}
            exp_annotations: {summary: "The daemon on lb1 is not responding, so health checks have stopped; start it."}

  - interval: 1m
    input_series:
      - {series: 'lbctl_ready{instance="lb1"}', values: 0x9}
      - {series: 'lbctl_drained{instance="lb1"}', values: 1x4 0x4}
    alert_rule_test:
      - {alertname: LbctlNotReady, eval_time: 4m}
      - alertname: LbctlNotReady
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: lb1}
            exp_annotations: {summary: "lb1 is not ready for traffic; 'lbctl status --check' shows the reason."}

  - interval: 1m
    input_series:
      - {series: 'lbctl_service_all_down{instance="lb1",service="web"}', values: 0 0 1x3}
    alert_rule_test:
      - {alertname: LbctlServiceAllDown, eval_time: 2m}
      - alertname: LbctlServiceAllDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: lb1, service: web}
            exp_annotations: {summary: "Every backend of web is down; see 'lbctl backend list'."}

  - interval: 1m
    input_series:
      - {series: 'lbctl_service_active_backends{instance="lb1",service="web"}', values: 0x9}
      - {series: 'lbctl_service_all_down{instance="lb1",service="web"}', values: 1x4 0x4}
    alert_rule_test:
      - {alertname: LbctlServiceHasNoBackend, eval_time: 4m}
      - alertname: LbctlServiceHasNoBackend
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: lb1, service: web}
            exp_annotations: {summary: "web has no active backend; add or enable one."}

  - interval: 1m
    input_series:
      - {series: 'lbctl_backend_healthy{instance="lb1",service="web",backend="a"}', values: 0x9}
      - {series: 'lbctl_backend_draining{instance="lb1",service="web",backend="a"}', values: 0x9}
      - {series: 'lbctl_backend_healthy{instance="lb1",service="web",backend="b"}', values: 0x9}
      - {series: 'lbctl_backend_draining{instance="lb1",service="web",backend="b"}', values: 1x9}
    alert_rule_test:
      - {alertname: LbctlBackendDown, eval_time: 4m}
      - alertname: LbctlBackendDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb1, service: web, backend: a}
            exp_annotations: {summary: "a of web is down; see 'lbctl backend list'."}

  - interval: 1m
    input_series:
      - {series: 'lbctl_backend_healthy{instance="lb1",service="web",backend="a"}', values: 1 0 1 0 1 0 1}
      - {series: 'lbctl_backend_draining{instance="lb1",service="web",backend="a"}', values: 0x6}
    alert_rule_test:
      - {alertname: LbctlBackendFlapping, eval_time: 5m}
      - alertname: LbctlBackendFlapping
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb1, service: web, backend: a}
            exp_annotations: {summary: "a of web is flapping; see 'lbctl events'."}

  - interval: 1m
    input_series:
      - {series: 'lbctl_dropped_packets_total{instance="lb1",reason="no_next_hop"}', values: 0+6000x9}
      - {series: 'lbctl_dropped_packets_total{instance="lb1",reason="no_service"}', values: 0+6000x9}
    alert_rule_test:
      - {alertname: LbctlDroppingPackets, eval_time: 4m}
      - alertname: LbctlDroppingPackets
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb1, reason: no_next_hop}
            exp_annotations: {summary: "lb1 drops packets (no_next_hop); see 'lbctl status'."}

  - interval: 1m
    input_series:
      - {series: 'lbctl_flows{instance="lb1"}', values: 700x5 900x6}
      - {series: 'lbctl_max_flows{instance="lb1"}', values: 1000x12}
    alert_rule_test:
      - {alertname: LbctlFlowTableNearlyFull, eval_time: 10m}
      - alertname: LbctlFlowTableNearlyFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb1}
            exp_annotations: {summary: "The flow table of lb1 is nearly full; raise --max-flows."}

  - interval: 1m
    input_series:
      - {series: 'lbctl_nat_most_ports_used{instance="lb1"}', values: 700x5 900x6}
      - {series: 'lbctl_nat_ports{instance="lb1"}', values: 1000x12}
      - {series: 'lbctl_nat_connections{instance="lb2",state="open"}', values: 700x5 900x6}
      - {series: 'lbctl_nat_connections{instance="lb2",state="closed"}', values: 1000x12}
      - {series: 'lbctl_max_flows{instance="lb2"}', values: 1000x12}
    alert_rule_test:
      - {alertname: LbctlNATNearlyFull, eval_time: 10m}
      - alertname: LbctlNATNearlyFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb1}
            exp_annotations:
              summary: >-
                SNAT ports or the NAT table on lb1 are nearly exhausted;
                add a --nat-source, or raise --max-flows.
          - exp_labels: {severity: warning, instance: lb2}
            exp_annotations:
              summary: >-
                SNAT ports or the NAT table on lb2 are nearly exhausted;
                add a --nat-source, or raise --max-flows.

  - interval: 1m
    input_series:
      - {series: 'lbctl_service_unrecorded_packets_total{instance="lb1",service="web"}', values: 0+1x6 6000+6000x9}
    alert_rule_test:
      - {alertname: LbctlFlowsUnrecorded, eval_time: 10m}
      - alertname: LbctlFlowsUnrecorded
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb1, service: web}
            exp_annotations:
              summary: "Flows of web are not tracked because the flow table is full; raise --max-flows."

  - interval: 1m
    input_series:
      - {series: 'lbctl_change_duration_seconds_bucket{instance="lb1",cause="health",le="1"}', values: 0+1x5 5x5}
      - {series: 'lbctl_change_duration_seconds_bucket{instance="lb1",cause="health",le="5"}', values: 0+1x11}
      - {series: 'lbctl_change_duration_seconds_bucket{instance="lb1",cause="health",le="+Inf"}', values: 0+1x11}
    alert_rule_test:
      - {alertname: LbctlSlowFailover, eval_time: 5m}
      - alertname: LbctlSlowFailover
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb1, cause: health}
            exp_annotations: {summary: "Failover takes over a second on lb1; check its CPU load."}

  - interval: 1m
    input_series:
      - {series: 'lbctl_bgp_peer_established{instance="lb1",peer="r1"}', values: 1 0x4}
    alert_rule_test:
      - {alertname: LbctlBGPSessionDown, eval_time: 2m}
      - alertname: LbctlBGPSessionDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb1, peer: r1}
            exp_annotations: {summary: "lb1 has no BGP session with r1; see 'lbctl status'."}

  - interval: 1m
    input_series:
      - {series: 'lbctl_cluster_peer_connected{instance="lb1",peer="lb2"}', values: 1 0x4}
    alert_rule_test:
      - {alertname: LbctlClusterPeerLost, eval_time: 2m}
      - alertname: LbctlClusterPeerLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb1, peer: lb2}
            exp_annotations: {summary: "lb1 receives no state from lb2; see 'lbctl status'."}

  - interval: 1m
    input_series:
      - {series: 'lbctl_cluster_disagreements{instance="lb1"}', values: 1x4 0 2x11}
    alert_rule_test:
      - {alertname: LbctlTablesDiffer, eval_time: 15m}
      - alertname: LbctlTablesDiffer
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb1}
            exp_annotations: {summary: "lb1 and its peers have different tables; apply the same services file to all."}
