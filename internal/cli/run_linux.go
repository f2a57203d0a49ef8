package cli

import (
	"cmp"
	"log/slog"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/daemon"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/eventlog"
)

// runOptions holds the flags of 'lbctl run'.
type runOptions struct {
	interfaces    []string
	maxFlows      int
	httpAddress   string
	tunnelSources []string
	snatAddresses []string
	hostFilePath  string
}

func newRunCommand(env *command.Environment) *cobra.Command {
	var options runOptions
	cmd := &cobra.Command{
		Use:   "run --interface NAME...",
		Short: "Run the balancer's daemon in the foreground",
		Long: `Run the balancer's daemon in the foreground.

The daemon attaches the XDP program and installs the stored services. Forwarding
continues after the daemon exits, until 'lbctl unload'.`,
		Example: "  lbctl run --interface eth0\n  lbctl run --config /etc/lbctl/lbctl.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			// The arguments are further values of --interface.
			options.interfaces = append(options.interfaces, args...)
			daemonConfig, err := buildDaemonConfig(cmd, options)
			if err != nil {
				return err
			}
			daemonConfig.Version = env.Version
			daemonConfig.Events = new(eventlog.Log)
			slog.SetDefault(slog.New(daemonConfig.Events.WrapHandler(slog.NewTextHandler(env.Stderr, nil))))
			ctx, stop := cancelOnSignal(cmd.Context())
			defer stop()
			return daemon.Run(ctx, daemonConfig)
		},
	}
	options.addFlags(cmd)
	return cmd
}

func (o *runOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&o.interfaces, "interface", nil,
		"`name` of an interface toward clients or backends; repeat the flag for each")
	flags.IntVar(&o.maxFlows, "max-flows", loader.DefaultMaxFlows,
		"capacity of the flow table; each flow takes 85 bytes")
	flags.StringVar(&o.httpAddress, "http", "",
		"serve /metrics, /healthz and a status page, all read-only, at this `address`, like 127.0.0.1:9100")
	flags.StringSliceVar(&o.tunnelSources, "tunnel-source", nil,
		"outer source `address` of encapsulated packets, one per family (default: the route's source address)")
	flags.StringSliceVar(&o.snatAddresses, "nat-source", nil,
		"SNAT `address` for mode nat, on this host; repeat it for more ports (default: the route's source address)")
	flags.StringVar(&o.hostFilePath, "config", "",
		"`file` with this host's settings: these flags, BGP and the cluster")
	registerInterfaceCompletion(cmd)
}

// buildDaemonConfig merges the flags with the host file (the daemon's configuration file, given by --config), and
// validates the result.
func buildDaemonConfig(cmd *cobra.Command, options runOptions) (daemon.Config, error) {
	tunnelSources, err := parseTunnelSources(options.tunnelSources)
	if err != nil {
		return daemon.Config{}, err
	}
	snatAddresses, err := parseSNATAddresses(options.snatAddresses)
	if err != nil {
		return daemon.Config{}, err
	}
	daemonConfig := daemon.Config{
		Interfaces:    options.interfaces,
		MaxFlows:      options.maxFlows,
		HTTP:          options.httpAddress,
		TunnelSources: tunnelSources,
		NATSources:    snatAddresses,
		Socket:        getPathFlag(cmd, socketFlag),
		StateDir:      getPathFlag(cmd, stateDirFlag),
		PinDir:        getPathFlag(cmd, pinDirFlag),
	}
	if options.hostFilePath != "" {
		host, err := config.ReadHost(options.hostFilePath)
		if err != nil {
			return daemon.Config{}, err
		}
		mergeHostFile(cmd, host, &daemonConfig)
	}
	return daemonConfig, validateDaemonConfig(daemonConfig)
}

func parseTunnelSources(values []string) ([]netip.Addr, error) {
	var sources []netip.Addr
	for _, value := range values {
		source, err := netip.ParseAddr(value)
		isFamilyRepeated := slices.ContainsFunc(sources, func(other netip.Addr) bool {
			return other.Is4() == source.Is4()
		})
		if err != nil || !source.IsGlobalUnicast() || source.Is4In6() || isFamilyRepeated {
			return nil, command.NewUsageError(
				"--tunnel-source %q: expected at most one unicast address of each family", value)
		}
		sources = append(sources, source)
	}
	return sources, nil
}

func parseSNATAddresses(values []string) ([]netip.Addr, error) {
	var addresses []netip.Addr
	for _, value := range values {
		address, err := netip.ParseAddr(value)
		if err != nil {
			return nil, command.NewUsageError("--nat-source %q: expected an IP address", value)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

// mergeHostFile copies to target each setting of host whose flag is absent from the command line.
func mergeHostFile(cmd *cobra.Command, host config.Host, target *daemon.Config) {
	for flagName, copySetting := range map[string]func(){
		"interface":     func() { target.Interfaces = append(target.Interfaces, host.Interfaces...) },
		"max-flows":     func() { target.MaxFlows = cmp.Or(host.MaxFlows, target.MaxFlows) },
		"tunnel-source": func() { target.TunnelSources = host.TunnelSources },
		"nat-source":    func() { target.NATSources = host.NATSources },
		"http":          func() { target.HTTP = host.HTTP },
		socketFlag:      func() { target.Socket = cmp.Or(host.Socket, target.Socket) },
		stateDirFlag:    func() { target.StateDir = cmp.Or(host.StateDir, target.StateDir) },
		pinDirFlag:      func() { target.PinDir = cmp.Or(host.PinDir, target.PinDir) },
	} {
		if !cmd.Flag(flagName).Changed {
			copySetting()
		}
	}
	target.BGP = host.BGP
	target.Cluster = host.Cluster
}

func validateDaemonConfig(daemonConfig daemon.Config) error {
	if len(daemonConfig.Interfaces) == 0 {
		return command.NewUsageError("specify an --interface, or list interfaces in the --config file")
	}
	if err := validateSNATAddresses(daemonConfig.NATSources); err != nil {
		return err
	}
	if daemonConfig.MaxFlows < 1 || daemonConfig.MaxFlows > loader.MaxFlowsLimit {
		return command.NewUsageError("--max-flows %d: expected a number from 1 to %d",
			daemonConfig.MaxFlows, loader.MaxFlowsLimit)
	}
	return nil
}

func validateSNATAddresses(addresses []netip.Addr) error {
	countByBitLength := map[int]int{}
	for index, address := range addresses {
		isUnicast := address.IsGlobalUnicast() && !address.Is4In6() && address.Zone() == ""
		if !isUnicast || slices.Contains(addresses[:index], address) {
			return command.NewUsageError("SNAT address %s: expected a unicast address, listed once", address)
		}
		countByBitLength[address.BitLen()]++
		if countByBitLength[address.BitLen()] > conntrack.MaxSNATAddresses {
			return command.NewUsageError("the limit is %d SNAT addresses of each family", conntrack.MaxSNATAddresses)
		}
	}
	return nil
}
