package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The chaos test (chaos_linux_test.go) applies random changes and faults to a balancer while clients hold connections
// through it. The spec is the configuration of services and backends that the daemon stores on disk.

// A chaosService is a service of the chaos test. Its backends have IPv4 addresses on the balancer's LAN.
type chaosService struct {
	name      string
	vipFamily netlab.Family
	// modes are the forwarding modes that the test switches among.
	modes []string
}

var chaosServices = [...]chaosService{
	{"ipv4", netlab.IPv4, []string{"l2", "ipip", "gue"}},
	{"ipv6", netlab.IPv6, []string{"ipip", "gue"}},
}

func (s chaosService) getAddress() netip.AddrPort {
	return getVIPAddrPort(s.vipFamily, chaosServerPort)
}

func getChaosServiceIndex(name string) int {
	return slices.IndexFunc(chaosServices[:], func(service chaosService) bool { return service.name == name })
}

// A backendKey identifies a backend within one of chaosServices.
type backendKey struct {
	serviceIndex int
	backendName  string
}

type backendSettings struct {
	weight              int
	isDrained, isBackup bool
}

// A specModel is the chaos test's own record of the configuration that the balancer should have.
type specModel struct {
	// settings has, for each service, the settings that the test changes, by their YAML keys.
	settings [len(chaosServices)]map[string]string
	backends map[backendKey]backendSettings
}

func (m specModel) clone() specModel {
	m.backends = maps.Clone(m.backends)
	for i := range m.settings {
		m.settings[i] = maps.Clone(m.settings[i])
	}
	return m
}

func (m specModel) isEqual(other specModel) bool {
	return maps.Equal(m.backends, other.backends) && slices.EqualFunc(m.settings[:], other.settings[:], maps.Equal)
}

// formatYAML returns model as a services file.
func (c *chaosTest) formatYAML(model specModel) string {
	var yaml strings.Builder
	yaml.WriteString("services:\n")
	for i, service := range chaosServices {
		fmt.Fprintf(&yaml, "  - name: %s\n    address: %q\n", service.name, service.getAddress())
		fmt.Fprintf(&yaml, "    idle_timeout: %s\n    slots: %d\n", c.size.idleTimeout, c.size.slotCount)
		yaml.WriteString("    health: {type: tcp, interval: 100ms, timeout: 500ms}\n")
		for key, value := range model.settings[i] {
			fmt.Fprintf(&yaml, "    %s: %s\n", key, value)
		}
		yaml.WriteString("    backends:\n")
		for _, backend := range c.backends {
			if settings, isMember := model.backends[backendKey{i, backend.Name}]; isMember {
				fmt.Fprintf(&yaml, "      - {address: %s, weight: %d, drain: %t, backup: %t}\n",
					backend.Addr[netlab.IPv4], settings.weight, settings.isDrained, settings.isBackup)
			}
		}
	}
	return yaml.String()
}

// getStoredModel returns the balancer's stored spec as a specModel.
func (c *chaosTest) getStoredModel() specModel {
	c.t.Helper()
	services, err := c.newAPIClient().Spec(c.t.Context())
	testutil.Must(c.t, err)
	model := specModel{backends: map[backendKey]backendSettings{}}
	for _, service := range services {
		serviceIndex := getChaosServiceIndex(service.Name)
		model.settings[serviceIndex] = map[string]string{
			"mode":       string(service.Mode),
			"hash":       string(service.Hash),
			"tracking":   string(service.Tracking),
			"on_down":    string(service.OnDown),
			"slow_start": service.SlowStart.String(),
		}
		for _, backend := range service.Backends {
			key := backendKey{serviceIndex, c.backendNames[backend.Address.Addr]}
			model.backends[key] = backendSettings{backend.Weight, backend.Drain, backend.Backup}
		}
	}
	return model
}

// makeRandomEdit changes model, and returns the arguments of the lbctl command that makes the same change.
func (c *chaosTest) makeRandomEdit(model specModel) []any {
	serviceIndex := c.random.IntN(len(chaosServices))
	service := chaosServices[serviceIndex]
	backend := pickRandom(c.random, c.backends...)
	key := backendKey{serviceIndex, backend.Name}
	settings, isMember := model.backends[key]

	changeService := func(yamlKey string, values ...string) []any {
		serviceSettings := model.settings[serviceIndex]
		others := slices.DeleteFunc(slices.Clone(values), func(value string) bool {
			return value == serviceSettings[yamlKey]
		})
		if len(others) > 0 {
			serviceSettings[yamlKey] = pickRandom(c.random, others...)
		}
		flagName := "--" + strings.ReplaceAll(yamlKey, "_", "-")
		return []any{"service", "set", service.name, flagName, serviceSettings[yamlKey]}
	}
	changeBackend := func(verb string, flags ...any) []any {
		model.backends[key] = settings
		return append([]any{"backend", verb, service.name, backend.Addr[netlab.IPv4]}, flags...)
	}

	// The ranges of choice favor enabling a drained backend and promoting a backup, so that most backends stay active.
	switch choice := c.random.IntN(18); {
	case !isMember:
		settings.weight = 1 + c.random.IntN(3)
		return changeBackend("add", "--weight", settings.weight)
	case choice == 0:
		return changeService("mode", service.modes...)
	case choice == 1:
		return changeService("hash", "maglev", "jump", "ring", "rendezvous")
	case choice == 2:
		return changeService("tracking", c.trackingModes...)
	case choice == 3:
		return changeService("on_down", "keep", "reset")
	case choice == 4:
		return changeService("slow_start", "0s", "2s")
	case settings.isDrained && choice < 14:
		settings.isDrained = false
		return changeBackend("enable")
	case choice < 9:
		settings.isDrained = true
		return changeBackend("drain")
	case choice < 10 || settings.isBackup && choice < 14:
		settings.isBackup = !settings.isBackup
		return changeBackend("set", fmt.Sprint("--backup=", settings.isBackup))
	case choice < 14 || !slices.Contains(c.listKillableBackends(), backend):
		// The new weight is from 0 to 4, and differs from the old one.
		settings.weight = (settings.weight + 1 + c.random.IntN(4)) % 5
		return changeBackend("set", "--weight", settings.weight)
	}
	delete(model.backends, key)
	return []any{"backend", "remove", service.name, backend.Addr[netlab.IPv4]}
}

// makeRandomEdits changes model several times, and returns the arguments of an "lbctl apply" of the result.
func (c *chaosTest) makeRandomEdits(model specModel) []any {
	for range 2 + c.random.IntN(3) {
		c.makeRandomEdit(model)
	}
	return []any{"apply", "-f", mustWriteTempFile(c.t, "services.yaml", c.formatYAML(model))}
}
