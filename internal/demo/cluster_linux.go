package demo

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
)

const (
	// ClusterSize is the number of balancers in `lbctl demo --cluster`.
	ClusterSize = 3
	clusterPort = 7946

	peerPollInterval = 20 * time.Millisecond
	// flowSyncDelay is the wait before a balancer is killed, during which its peers receive its newest flow entries. It
	// is long enough for a machine under CPU load.
	flowSyncDelay = time.Second
	// failureDetectionTime is about how long a router with BFD takes to withdraw a dead next hop.
	failureDetectionTime = time.Second
)

// writeHostConfig writes the host configuration that makes b a peer of the first balancer, and returns its path.
func (d *Demo) writeHostConfig(b balancer, clusterKey []byte) (string, error) {
	configPath := filepath.Join(filepath.Dir(b.Socket), "host.yaml")
	keyPath := configPath + ".key"
	if err := os.WriteFile(keyPath, base64.StdEncoding.AppendEncode(nil, clusterKey), 0o600); err != nil {
		return "", err
	}
	config := fmt.Appendf(nil, "cluster: {listen: %q, peers: [%q], key_file: %q}\n",
		getClusterAddress(b.node), getClusterAddress(d.network.Balancer), keyPath)
	return configPath, os.WriteFile(configPath, config, 0o600)
}

func getClusterAddress(node *netlab.Node) netip.AddrPort {
	return netip.AddrPortFrom(node.Addr[netlab.IPv4], clusterPort)
}

func newClusterKey() []byte {
	key := make([]byte, 32)
	rand.Read(key)
	return key
}

// updateECMPRoute routes the VIP to every running balancer, as BGP would.
func (d *Demo) updateECMPRoute() error {
	var nextHops []netip.Addr
	for _, b := range d.balancers {
		nextHops = append(nextHops, b.node.Addr[netlab.IPv4])
	}
	return d.network.Router.SetECMPRoute(netlab.VIP.HostPrefix(netlab.IPv4), nextHops)
}

// waitForPeers waits until every balancer is ready and connected to all the others.
func (d *Demo) waitForPeers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, netlab.DefaultTimeout)
	defer cancel()
	for _, b := range d.balancers {
		for {
			status, err := api.NewClient(b.Socket).Status(ctx)
			if err != nil {
				return fmt.Errorf("wait for %s to connect to its peers: %w", b.node.Name, err)
			}
			if d.isFullyConnected(status) {
				break
			}
			time.Sleep(peerPollInterval)
		}
	}
	return nil
}

func (d *Demo) isFullyConnected(status api.Status) bool {
	members := status.Cluster.Members
	anyDisconnected := slices.ContainsFunc(members, func(member api.Member) bool { return !member.Connected })
	return status.Unready == "" && len(members) == len(d.balancers) && !anyDisconnected
}

// failLastBalancer simulates a host failure: the link goes down, the daemon is killed, and the router withdraws the
// next hop after failureDetectionTime.
func (d *Demo) failLastBalancer() error {
	time.Sleep(flowSyncDelay)
	lastIndex := len(d.balancers) - 1
	failed := d.balancers[lastIndex]
	link, err := failed.node.Eth0.Link()
	if err != nil {
		return err
	}
	if err := failed.node.Netlink.LinkSetDown(link); err != nil {
		return err
	}
	failed.daemon.Kill()
	time.Sleep(failureDetectionTime)
	d.balancers = d.balancers[:lastIndex]
	return d.updateECMPRoute()
}
