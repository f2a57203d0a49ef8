services:
  - address: 203.0.113.1:80/tcp
    backends:
      - 192.0.2.1
      - {address: 192.0.2.2, weight: 3}
      - {address: 192.0.2.3, weight: 0}
  - address: 203.0.113.1:443/tcp
    mode: ipip
    affinity: client
    backends:
      - 192.0.2.1
      - {address: "2001:db8:b::1", weight: 2}
  - address: 203.0.113.2:*/tcp
    affinity: client
    health: none
    backends:
      - {address: 192.0.2.1, weight: 65535}
      - {address: 192.0.2.2, weight: 32768}
  - address: 203.0.113.3:80/tcp
    mode: gue
    affinity: client
    backends:
      - 192.0.2.1
      - 192.0.2.2
  - address: 203.0.113.4:80/tcp
    mode: ipip
    backends:
      - 192.0.2.2
      - 192.0.2.3
  - address: 203.0.113.5:80/tcp
    mode: nat
    preserve_client: true
    backends:
      - 192.0.2.1:8080
      - 192.0.2.1:8081
  - address: 203.0.113.6:5060/udp
    affinity: client
    backends: []
  - address: "[2001:db8::1]:53/udp"
    backends:
      - 2001:db8:b::1
      - 2001:db8:b::2
  - address: "[2001:db8::2]:443/tcp"
    mode: gue
    affinity: client
    backends:
      - 2001:db8:b::1
