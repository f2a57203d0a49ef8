package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
)

const (
	serviceName = "web"
	// backendCount includes the last backend, which is added under load.
	backendCount        = 5
	drainedBackendIndex = 1
	connectionsPerStep  = 2000
	// One in every connectionsPerHeldConnection connections is held open until the end of the demo. The others close
	// after one request.
	connectionsPerHeldConnection = 4
)

// A Demo is a test network whose balancers run lbctl.
type Demo struct {
	binary  string
	network *netlab.Network
	// balancers holds the balancers that are still running.
	balancers []balancer
}

type balancer struct {
	*netlab.Installation
	node   *netlab.Node
	daemon *netlab.Daemon
}

// New builds the network and starts balancerCount daemons from the lbctl executable at the path binary. Two or more
// balancers form a cluster.
func New(binary string, balancerCount int) (*Demo, error) {
	network, err := netlab.NewNetwork(netlab.Config{Backends: backendCount})
	if err != nil {
		return nil, err
	}
	d := &Demo{binary: binary, network: network}
	var clusterKey []byte
	if balancerCount > 1 {
		clusterKey = newClusterKey()
	}
	for range balancerCount {
		if err := d.addBalancer(clusterKey); err != nil {
			return nil, errors.Join(err, network.Close())
		}
	}
	return d, nil
}

// addBalancer starts a balancer. It joins the cluster unless clusterKey is nil.
func (d *Demo) addBalancer(clusterKey []byte) (err error) {
	b := balancer{node: d.network.Balancer}
	if len(d.balancers) > 0 {
		b.node, err = d.network.AddNode(fmt.Sprint("balancer", len(d.balancers)+1), d.network.LAN, netlab.NativeXDP)
		if err != nil {
			return err
		}
	}
	b.Installation, err = b.node.Install(d.binary)
	if err != nil {
		return err
	}
	// The router already has a route to the VIP. Assigning the VIP to the loopback stops `lbctl status` from advising
	// the user to add that route.
	loopback := netlab.Interface{Host: b.node.Host, Name: "lo"}
	if err := loopback.AddAddress(netlab.VIP.HostPrefix(netlab.IPv4)); err != nil {
		return err
	}
	flags := []string{"--interface", b.node.Eth0.Name, "--max-flows", "100000", "--http", pageAddress.String()}
	if clusterKey != nil {
		path, err := d.writeHostConfig(b, clusterKey)
		if err != nil {
			return err
		}
		flags = append(flags, "--config", path)
	}
	b.daemon, err = b.StartDaemon(flags...)
	d.balancers = append(d.balancers, b)
	return err
}

// Close removes the network and kills its daemons.
func (d *Demo) Close() error { return d.network.Close() }

// A backendChange is one `lbctl backend` command of the demo.
type backendChange struct {
	stepName   string
	subcommand string
	// changed holds the backends that the command names, and active the backends that receive new connections after the
	// command.
	changed, active []Backend
}

func listBackendChanges(all []Backend) []backendChange {
	initial := all[:backendCount-1]
	added := all[backendCount-1]
	drained := all[drainedBackendIndex]
	remaining := slices.Concat(all[:drainedBackendIndex], all[drainedBackendIndex+1:])
	return []backendChange{
		{fmt.Sprint("start with ", len(initial)), "add", initial, initial},
		{"add " + added.Name, "add", []Backend{added}, all},
		{"drain " + drained.Name, "drain", []Backend{drained}, remaining},
	}
}

// Run adds the service, and then adds and drains a backend under load. In a cluster, one balancer then fails.
func (d *Demo) Run(ctx context.Context) (*Report, error) {
	report := &Report{Service: netlab.VIP.ServerAddr(netlab.IPv4)}
	for _, node := range d.network.Backends {
		report.Backends = append(report.Backends, Backend{node.Name, node.Addr[netlab.IPv4]})
	}
	if err := d.addService(ctx, report); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pool := newConnectionPool(ctx)
	changes := listBackendChanges(report.Backends)
	for i, change := range changes {
		result, err := d.applyChange(change)
		if err != nil {
			return nil, err
		}
		step := Step{Name: change.stepName}
		if i > 0 {
			modulo := getShareMovedByModulo(result.Slots, changes[i-1].active, change.active)
			step.Moved = &Moved{Lbctl: result.ShareMoved, Modulo: modulo}
		}
		if err := d.measureStep(ctx, pool, step, report); err != nil {
			return nil, err
		}
	}
	if len(d.balancers) > 1 {
		step := Step{Name: "lose " + d.balancers[len(d.balancers)-1].node.Name}
		if err := d.failLastBalancer(); err != nil {
			return nil, err
		}
		if err := d.measureStep(ctx, pool, step, report); err != nil {
			return nil, err
		}
	}
	pool.finish(report)
	return report, ctx.Err()
}

// addService adds the service to every balancer. In a cluster it also routes the VIP to all of them.
func (d *Demo) addService(ctx context.Context, report *Report) error {
	for _, b := range d.balancers {
		_, err := b.Run("service", "add", report.Service.String(), "--name", serviceName, "--health", "none")
		if err != nil {
			return err
		}
	}
	if len(d.balancers) == 1 {
		return nil
	}
	for _, b := range d.balancers {
		report.Balancers = append(report.Balancers, b.node.Name)
	}
	if err := d.waitForPeers(ctx); err != nil {
		return err
	}
	return d.updateECMPRoute()
}

// measureStep opens the step's connections, counts connections by backend and packets by balancer, and appends the step
// to report.
func (d *Demo) measureStep(ctx context.Context, pool *connectionPool, step Step, report *Report) error {
	packetsBefore, err := d.countPackets(ctx)
	if err != nil {
		return err
	}
	step.Spread, err = d.openConnections(ctx, pool)
	if err != nil {
		return err
	}
	step.Packets, err = d.countPackets(ctx)
	if err != nil {
		return err
	}
	for name := range step.Packets {
		step.Packets[name] -= packetsBefore[name]
	}
	report.Steps = append(report.Steps, step)
	return nil
}

// applyChange runs the change on each balancer in turn, and returns the last balancer's result.
func (d *Demo) applyChange(change backendChange) (result api.Result, err error) {
	args := []string{"backend", change.subcommand, serviceName}
	for _, backend := range change.changed {
		args = append(args, backend.Address.String())
	}
	for _, b := range d.balancers {
		if err := b.RunJSON(&result, args...); err != nil {
			return result, err
		}
	}
	return result, nil
}

// openConnections opens connectionsPerStep connections, adds the held ones to pool, and returns the number of opened
// connections by backend name.
func (d *Demo) openConnections(ctx context.Context, pool *connectionPool) (map[string]int, error) {
	counts := map[string]int{}
	for i := 0; i < connectionsPerStep && ctx.Err() == nil; i++ {
		conn, err := d.network.Client.Connect(netlab.VIP.ServerAddr(netlab.IPv4))
		if err != nil {
			return nil, fmt.Errorf("open a new connection: %w", err)
		}
		counts[conn.Backend]++
		if i%connectionsPerHeldConnection == 0 {
			pool.add(conn)
		} else {
			conn.Close()
		}
	}
	return counts, ctx.Err()
}

// countPackets returns the number of packets that each balancer has forwarded, by balancer name.
func (d *Demo) countPackets(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	for _, b := range d.balancers {
		services, err := api.NewClient(b.Socket).Services(ctx)
		if err != nil {
			return nil, err
		}
		counts[b.node.Name] = int(services[0].Packets)
	}
	return counts, nil
}
