# yaml-language-server: $schema=/usr/share/lbctl/services.schema.json
#
# 'lbctl apply -f FILE' replaces all services with these; --dry-run previews that.
# Every key is in /usr/share/doc/lbctl/config.md.
services:
  - name: web
    address: 203.0.113.1:80/tcp
    mode: l2
    health: {type: http, path: /healthz}
    backends:
      - 192.0.2.11
      - {address: 192.0.2.12, weight: 2}

  - name: dns
    address: 203.0.113.1:53/udp
    mode: ipip
    health: {type: dns, query: example.com}
    backends:
      - 198.51.100.66
      - 198.51.100.67
