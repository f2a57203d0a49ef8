services:
  - address: 203.0.113.1:80/tcp
    name: "123"
    mode: gue
    hash: jump
    affinity: client
    slots: 251
    tracking: none
    idle_timeout: 1h10m
    mtu: 1400
    health: {type: https, port: 8443, interval: 10s, timeout: 2s, jitter: 0s, rise: 3, fall: 4, path: /up, host: example.com, status: "200,204", body: "<ok>\n\x7F\Lé", ca_file: /etc/ca.pem}
    on_down: reset
    slow_start: 1h
    client_rate: 10
    service_rate: 1000
    allow:
      - 10.0.0.0/8
      - ::/0
    deny:
      - 10.1.2.3/32
    backends:
      - {address: 192.0.2.1, bucket: 7}
      - {address: 192.0.2.2, weight: 0, drain: true, backup: true, bucket: 2}
  - address: 203.0.113.1:443/tcp
    health: {type: grpc, tls: true, insecure: true, service: "null"}
    backends: []
  - address: 203.0.113.1:8080/tcp
    mode: nat
    preserve_client: true
    backends:
      - 192.0.2.1:81
      - {address: "192.0.2.1:82", weight: 2}
  - address: 203.0.113.1:*/udp
    health: {type: udp, port: 7, send: " ping ", expect: "true"}
    backends:
      - 192.0.2.1
  - address: "[2001:db8::1]:52/udp"
    mode: nat
    backends:
      - "[2001:db8:b::1]:5353"
  - address: "[2001:db8::1]:53/udp"
    health: {type: dns, query: example.com, record: a}
    backends:
      - "2001:db8:b::"
  - address: "[2001:db8::1]:54/udp"
    affinity: quic
    health: none
    quic_config: 2
    server_id_length: 2
    backends:
      - {address: 192.0.2.1, server_id: "0010"}
      - {address: 192.0.2.2, server_id: "1e10"}
