version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - lll
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    lll:
      line-length: 120
      tab-width: 4
    # A package imports only from the layers before its own; see docs/architecture.md.
    depguard:
      rules:
        # The libraries come first, so their list names every other layer, in order.
        libraries:
          files:
            - "!$test"
            - ${base-path}/{bounded,chord,consistent,jump,maglev,modulo,quiclb,rendezvous,replica,ring,slots}/**
          deny:
            - &bpf {pkg: github.com/lbctl/lbctl/bpf, desc: &later it is in a later layer}
            - &flowtable {pkg: github.com/lbctl/lbctl/flowtable, desc: *later}
            - &spec {pkg: github.com/lbctl/lbctl/internal/spec, desc: *later}
            - &plan {pkg: github.com/lbctl/lbctl/internal/plan, desc: *later}
            - &api {pkg: github.com/lbctl/lbctl/api, desc: *later}
            - &config {pkg: github.com/lbctl/lbctl/internal/config, desc: *later}
            - &store {pkg: github.com/lbctl/lbctl/internal/store, desc: *later}
            - &netstate {pkg: github.com/lbctl/lbctl/internal/netstate, desc: *later}
            - &health {pkg: github.com/lbctl/lbctl/internal/health, desc: *later}
            - &bgp {pkg: github.com/lbctl/lbctl/internal/bgp, desc: *later}
            - &eventlog {pkg: github.com/lbctl/lbctl/internal/eventlog, desc: *later}
            - &dataplane {pkg: github.com/lbctl/lbctl/internal/dataplane, desc: *later}
            - &decap {pkg: github.com/lbctl/lbctl/internal/decap, desc: *later}
            - &cluster {pkg: github.com/lbctl/lbctl/internal/cluster, desc: *later}
            - &reconcile {pkg: github.com/lbctl/lbctl/internal/reconcile, desc: *later}
            - &doctor {pkg: github.com/lbctl/lbctl/internal/doctor, desc: *later}
            - &report {pkg: github.com/lbctl/lbctl/internal/report, desc: *later}
            - &server {pkg: github.com/lbctl/lbctl/internal/server, desc: *later}
            - &daemon {pkg: github.com/lbctl/lbctl/internal/daemon, desc: *later}
            - &hashtool {pkg: github.com/lbctl/lbctl/internal/hashtool, desc: *later}
            - &netlab {pkg: github.com/lbctl/lbctl/internal/netlab, desc: *later}
            - &demo {pkg: github.com/lbctl/lbctl/internal/demo, desc: *later}
            - &cli {pkg: github.com/lbctl/lbctl/internal/cli, desc: *later}
        bpf:
          files: ["!$test", "${base-path}/bpf/**"]
          deny: [*flowtable, *spec, *plan, *api, *config, *store, *netstate, *health, *bgp, *eventlog, *dataplane,
                 *decap, *cluster, *reconcile, *doctor, *report, *server, *daemon, *hashtool, *netlab, *demo, *cli]
        flowtable:
          files: ["!$test", "${base-path}/flowtable/**"]
          deny: [*spec, *plan, *api, *config, *store, *netstate, *health, *bgp, *eventlog, *dataplane, *decap,
                 *cluster, *reconcile, *doctor, *report, *server, *daemon, *hashtool, *netlab, *demo, *cli]
        spec:
          files: ["!$test", "${base-path}/internal/spec/**"]
          deny: [*plan, *api, *config, *store, *netstate, *health, *bgp, *eventlog, *dataplane, *decap, *cluster,
                 *reconcile, *doctor, *report, *server, *daemon, *hashtool, *netlab, *demo, *cli]
        plan:
          files: ["!$test", "${base-path}/internal/plan/**"]
          deny: [*api, *config, *store, *netstate, *health, *bgp, *eventlog, *dataplane, *decap, *cluster, *reconcile,
                 *doctor, *report, *server, *daemon, *hashtool, *netlab, *demo, *cli]
        api:
          files: ["!$test", "${base-path}/api/**"]
          deny: [*config, *store, *netstate, *health, *bgp, *eventlog, *dataplane, *decap, *cluster, *reconcile,
                 *doctor, *report, *server, *daemon, *hashtool, *netlab, *demo, *cli]
        config:
          files: ["!$test", "${base-path}/internal/config/**"]
          deny: [*store, *netstate, *health, *bgp, *eventlog, *dataplane, *decap, *cluster, *reconcile, *doctor,
                 *report, *server, *daemon, *hashtool, *netlab, *demo, *cli]
        store:
          files: ["!$test", "${base-path}/internal/store/**"]
          deny: [*netstate, *health, *bgp, *eventlog, *dataplane, *decap, *cluster, *reconcile, *doctor, *report,
                 *server, *daemon, *hashtool, *netlab, *demo, *cli]
        netstate:
          files: ["!$test", "${base-path}/internal/netstate/**"]
          deny: [*health, *bgp, *eventlog, *dataplane, *decap, *cluster, *reconcile, *doctor, *report, *server,
                 *daemon, *hashtool, *netlab, *demo, *cli]
        health:
          files: ["!$test", "${base-path}/internal/health/**", "!**/probetest/*.go"]
          deny: [*bgp, *eventlog, *dataplane, *decap, *cluster, *reconcile, *doctor, *report, *server, *daemon,
                 *hashtool, *netlab, *demo, *cli]
        bgp:
          files: ["!$test", "${base-path}/internal/bgp/**"]
          deny: [*eventlog, *dataplane, *decap, *cluster, *reconcile, *doctor, *report, *server, *daemon, *hashtool,
                 *netlab, *demo, *cli]
        eventlog:
          files: ["!$test", "${base-path}/internal/eventlog/**"]
          deny: [*dataplane, *decap, *cluster, *reconcile, *doctor, *report, *server, *daemon, *hashtool, *netlab,
                 *demo, *cli]
        dataplane:
          files: ["!$test", "${base-path}/internal/dataplane/**"]
          deny: [*decap, *cluster, *reconcile, *doctor, *report, *server, *daemon, *hashtool, *netlab, *demo, *cli]
        decap:
          files: ["!$test", "${base-path}/internal/decap/**"]
          deny: [*cluster, *reconcile, *doctor, *report, *server, *daemon, *hashtool, *netlab, *demo, *cli]
        cluster:
          files: ["!$test", "${base-path}/internal/cluster/**"]
          deny: [*reconcile, *doctor, *report, *server, *daemon, *hashtool, *netlab, *demo, *cli]
        reconcile:
          files: ["!$test", "${base-path}/internal/reconcile/**"]
          deny: [*doctor, *report, *server, *daemon, *hashtool, *netlab, *demo, *cli]
        doctor:
          files: ["!$test", "${base-path}/internal/doctor/**"]
          deny: [*report, *server, *daemon, *hashtool, *netlab, *demo, *cli]
        report:
          files: ["!$test", "${base-path}/internal/report/**"]
          deny: [*server, *daemon, *hashtool, *netlab, *demo, *cli]
        server:
          files: ["!$test", "${base-path}/internal/server/**"]
          deny: [*daemon, *hashtool, *netlab, *demo, *cli]
        daemon:
          files: ["!$test", "${base-path}/internal/daemon/**"]
          deny: [*hashtool, *netlab, *demo, *cli]
        hashtool:
          files: ["!$test", "${base-path}/internal/hashtool/**"]
          deny: [*netlab, *demo, *cli]
        netlab:
          files: ["!$test", "${base-path}/internal/netlab/**"]
          deny: [*demo, *cli]
        demo:
          files: ["!$test", "${base-path}/internal/demo/**"]
          deny: [*cli]
        leaves:
          files: ["!$test", "${base-path}/internal/{dirlock,ethtool,textfile}/**"]
          deny:
            - {pkg: github.com/lbctl/lbctl/, desc: this package is in no layer and imports none}
        pages:
          files: ["!$test", "${base-path}/**", "!${base-path}/internal/dataplane/servicemap/**"]
          deny:
            - {pkg: github.com/lbctl/lbctl/internal/dataplane/servicemap/pagestore, desc: only servicemap maps pages}
        test-helpers:
          files: ["!$test", "${base-path}/**", "!${base-path}/internal/testutil/**", "!**/*test/*.go"]
          deny:
            - {pkg: github.com/lbctl/lbctl/internal/testutil, desc: test helpers stay out of the binary}
            - {pkg: github.com/lbctl/lbctl/internal/dataplane/dataplanetest, desc: test helpers stay out of the binary}
            - {pkg: github.com/lbctl/lbctl/internal/health/probe/probetest, desc: test helpers stay out of the binary}
            - {pkg: github.com/lbctl/lbctl/internal/spec/spectest, desc: test helpers stay out of the binary}
            - {pkg: testing, desc: test helpers stay out of the binary}
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
run:
  build-tags: [manpages, stock]
  allow-parallel-runners: true
