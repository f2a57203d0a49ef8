package netlab

import (
	"errors"
	"fmt"
	"io/fs"
)

// A Network is a router with four segments, each of which is a bridge on the router:
//
//	client ── ClientLAN ── router ── LAN ──────── balancer (eth0), backends
//	                         ├────── RoutedLAN ── backends
//	                         └────── SecondLAN ── balancer (eth1), backends
//
// The router routes [VIPs] to the balancer. Backends reply to clients through the router, bypassing the balancer.
type Network struct {
	Router                               *Host
	ClientLAN, LAN, RoutedLAN, SecondLAN *Segment
	Client, Balancer                     *Node
	// Backends are in creation order: first those on LAN, then RoutedLAN, then SecondLAN.
	Backends []*Node
	// BalancerEth1 holds the balancer's addresses on SecondLAN, if it is connected to that segment.
	BalancerEth1 Addrs
}

// A Config describes a [Network].
type Config struct {
	// Backends, RoutedBackends and SecondLANBackends are the backend counts of LAN, RoutedLAN and SecondLAN. The
	// balancer gets its eth1 only if SecondLANBackends is positive.
	Backends, RoutedBackends, SecondLANBackends int
	// An MTU of 0 means 1,500.
	ClientLANMTU, LANMTU, RoutedLANMTU, SecondLANMTU int
	// GenericXDP makes the balancer's eth0 a bridge, which has no native XDP.
	GenericXDP bool
}

// A Node is a host with an eth0 on a segment, and a default route through that segment's gateway.
type Node struct {
	*Host
	// Name identifies the node in its servers' replies.
	Name string
	Eth0 Interface
	// Addr holds the IPv4 and IPv6 addresses of Eth0.
	Addr Addrs
}

var (
	routerSysctls = Sysctls{
		"ipv4/ip_forward":                  "1",
		"ipv6/conf/all/forwarding":         "1",
		"ipv4/conf/all/send_redirects":     "0",
		"ipv4/conf/default/send_redirects": "0",
	}
	// With br_netfilter loaded, a bridge would validate and trim IP packets, which a switch does not.
	bridgeSysctls = Sysctls{"bridge/bridge-nf-call-iptables": "0", "bridge/bridge-nf-call-ip6tables": "0"}
	// A backend has the VIP on its loopback, and must not answer ARP requests for it.
	backendSysctls = Sysctls{"ipv4/conf/all/arp_ignore": "1", "ipv4/conf/all/arp_announce": "2"}
)

// NewNetwork builds a network and starts the backends' servers.
func NewNetwork(config Config) (*Network, error) {
	router, err := NewHost()
	if err != nil {
		return nil, err
	}
	n := &Network{Router: router}
	for _, step := range []func(Config) error{n.addSegments, n.addClientAndBalancer, n.addBackends} {
		if err := step(config); err != nil {
			return nil, errors.Join(err, n.Close())
		}
	}
	return n, nil
}

func (n *Network) addSegments(config Config) error {
	if err := n.Router.SetSysctls(routerSysctls); err != nil {
		return err
	}
	if err := n.Router.SetSysctls(bridgeSysctls); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	n.LAN = newSegment(n.Router, "lan", "192.0.2.0/24", "2001:db8:1::/64", config.LANMTU)
	n.ClientLAN = newSegment(n.Router, "client", "198.51.100.0/26", "2001:db8:2::/64", config.ClientLANMTU)
	n.RoutedLAN = newSegment(n.Router, "routed", "198.51.100.64/26", "2001:db8:3::/64", config.RoutedLANMTU)
	n.SecondLAN = newSegment(n.Router, "second", "198.51.100.128/26", "2001:db8:4::/64", config.SecondLANMTU)
	for _, segment := range []*Segment{n.LAN, n.ClientLAN, n.RoutedLAN, n.SecondLAN} {
		if err := segment.createBridge(); err != nil {
			return err
		}
	}
	return nil
}

func (n *Network) addClientAndBalancer(config Config) (err error) {
	n.Client, err = n.AddNode("client", n.ClientLAN, PlainVeth)
	if err != nil {
		return err
	}
	kind := NativeXDP
	if config.GenericXDP {
		kind = GenericXDP
	}
	n.Balancer, err = n.AddNode("balancer", n.LAN, kind)
	if err != nil {
		return err
	}
	if config.SecondLANBackends > 0 {
		n.BalancerEth1, err = n.SecondLAN.AddInterface(Interface{n.Balancer.Host, "eth1"}, NativeXDP)
		if err != nil {
			return err
		}
	}
	return n.Router.setRoutes(VIPs, n.Balancer.Addr)
}

func (n *Network) addBackends(config Config) error {
	counts := []int{config.Backends, config.RoutedBackends, config.SecondLANBackends}
	for i, segment := range []*Segment{n.LAN, n.RoutedLAN, n.SecondLAN} {
		for range counts[i] {
			if _, err := n.AddBackend(segment); err != nil {
				return err
			}
		}
	}
	return nil
}

// AddNode adds a host to segment. The host is closed with the network.
func (n *Network) AddNode(name string, segment *Segment, kind LinkKind) (*Node, error) {
	host, err := NewHost()
	if err != nil {
		return nil, err
	}
	n.Router.onClose(host.Close)
	node := &Node{Host: host, Name: name, Eth0: Interface{host, "eth0"}}
	node.Addr, err = segment.AddInterface(node.Eth0, kind)
	if err != nil {
		return nil, err
	}
	return node, host.setRoutes(defaultRoutes, segment.Gateway)
}

// AddBackend adds a node that is configured for direct server return, and serves [VIP] and its own addresses.
func (n *Network) AddBackend(segment *Segment) (*Node, error) {
	node, err := n.AddNode(fmt.Sprint("backend", len(n.Backends)+1), segment, PlainVeth)
	if err != nil {
		return nil, err
	}
	n.Backends = append(n.Backends, node)
	if err := node.SetSysctls(backendSysctls); err != nil {
		return nil, err
	}
	loopback := Interface{node.Host, "lo"}
	for _, family := range Families {
		if err := loopback.AddAddress(VIP.HostPrefix(family)); err != nil {
			return nil, err
		}
		for _, addrs := range []Addrs{VIP, node.Addr} {
			if err := node.Serve(addrs.ServerAddr(family)); err != nil {
				return nil, err
			}
		}
	}
	return node, nil
}

// Close closes every host of the network.
func (n *Network) Close() error { return n.Router.Close() }
