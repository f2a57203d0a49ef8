# The settings of this host. Copy them to /etc/lbctl/lbctl.yaml; a restart of the
# daemon applies changes. Services are not set here, but by 'lbctl apply'.
# Every key is in /usr/share/doc/lbctl/config.md.

# The interfaces that face clients or backends.
interfaces: [eth0]

# Metrics, /healthz and the status page: read-only, with no authentication.
#http: 127.0.0.1:9100

# The size of the flow table, at 85 bytes a flow.
#max_flows: 2000000

# Announce the VIPs to routers.
#bgp:
#  asn: 65001
#  peers:
#    - {address: 192.0.2.1, asn: 65000, password_file: /etc/lbctl/bgp.password}

# Synchronize flow entries with other balancers. Give each the same key, made with
# (umask 077; head -c 32 /dev/urandom | base64 > /etc/lbctl/cluster.key)
#cluster:
#  listen: 192.0.2.2:7946
#  peers: [192.0.2.2:7946, 192.0.2.3:7946]
#  key_file: /etc/lbctl/cluster.key
