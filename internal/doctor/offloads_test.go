//go:build linux

package doctor

import (
	"slices"
	"testing"
)

func newPhysicalDevice(name string, enabled ...offload) device {
	features := map[string]bool{}
	for _, feature := range enabled {
		features[feature.featureName] = true
	}
	return device{name: name, linkType: physicalLinkType, features: features}
}

// Virtual devices lack these offloads, so the end-to-end tests cannot cover them.
func TestOffloadFixesForPhysicalDevices(t *testing.T) {
	bond := device{name: "bond0", linkType: "bond"}
	defaultOffloads := []offload{offloadGRO, offloadHardwareGRO, offloadRxVLAN, offloadTxVLAN, offloadTxChecksum}
	for _, test := range []struct {
		name          string
		topology      topology
		isNativeXDP   bool
		expectedFixes []string
	}{
		{
			name:        "default offloads",
			topology:    topology{device: newPhysicalDevice("eth0", defaultOffloads...)},
			isNativeXDP: true,
		},
		{
			name:          "LRO",
			topology:      topology{device: newPhysicalDevice("eth0", offloadLRO)},
			isNativeXDP:   true,
			expectedFixes: []string{"ethtool -K eth0 lro off"},
		},
		{
			name:          "VLAN stripping on a device whose name needs quoting",
			topology:      topology{device: newPhysicalDevice("e;0", offloadRxVLAN), hasVLANs: true},
			isNativeXDP:   true,
			expectedFixes: []string{"ethtool -K 'e;0' rxvlan off"},
		},
		{
			name: "bond with native XDP",
			topology: topology{
				device:   bond,
				ports:    []device{newPhysicalDevice("eth0", offloadGRO), newPhysicalDevice("eth1", offloadRxVLAN)},
				hasVLANs: true,
			},
			isNativeXDP:   true,
			expectedFixes: []string{"ethtool -K eth1 rxvlan off"},
		},
		{
			name:          "bond with generic XDP",
			topology:      topology{device: bond, ports: []device{newPhysicalDevice("eth0", offloadHardwareGRO)}},
			expectedFixes: []string{"ethtool -K eth0 rx-gro-hw off"},
		},
	} {
		var fixes []string
		for _, finding := range test.topology.checkOffloads(test.isNativeXDP) {
			fixes = append(fixes, finding.Fix)
		}
		if !slices.Equal(fixes, test.expectedFixes) {
			t.Errorf("%s: fixes = %q, expected %q", test.name, fixes, test.expectedFixes)
		}
	}
}
