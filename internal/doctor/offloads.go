//go:build linux

package doctor

import (
	"fmt"

	"github.com/lbctl/lbctl/api"
)

// An offload is a feature of a network device, with the kernel's name for it and the keyword of "ethtool -K".
type offload struct{ featureName, ethtoolKeyword string }

var (
	offloadLRO         = offload{"rx-lro", "lro"}
	offloadHardwareGRO = offload{"rx-gro-hw", "rx-gro-hw"}
	offloadGRO         = offload{"rx-gro", "gro"}
	offloadRxVLAN      = offload{"rx-vlan-hw-parse", "rxvlan"}
	offloadTxVLAN      = offload{"tx-vlan-hw-insert", "txvlan"}
	offloadTxChecksum  = offload{"tx-checksum-ip-generic", "tx"}
)

func (d device) isEnabled(feature offload) bool { return d.features[feature.featureName] }

// newOffloadFault returns a fault whose fix toggles the given feature of the device.
func (d device) newOffloadFault(feature offload, format string, args ...any) api.Finding {
	newSetting := "on"
	if d.isEnabled(feature) {
		newSetting = "off"
	}
	fix := fmt.Sprintf("%sethtool -K %s %s %s",
		d.commandPrefix, quoteShellWord(d.name), feature.ethtoolKeyword, newSetting)
	return offloadsCheck.newFault(fix, format, args...)
}

// checkOffloads returns a finding for each offload setting that breaks XDP forwarding in native mode, or in generic
// mode if isNativeXDP is false.
func (t topology) checkOffloads(isNativeXDP bool) []api.Finding {
	var findings []api.Finding
	// Attaching a program either disables LRO on the device itself or fails.
	if !t.hasXDPProgram && t.isEnabled(offloadLRO) {
		findings = append(findings, t.newOffloadFault(offloadLRO,
			"%s has LRO enabled, with which drivers refuse native XDP", t.name))
	}
	for _, port := range t.ports {
		for _, feature := range []offload{offloadLRO, offloadHardwareGRO, offloadGRO} {
			if !isNativeXDP && port.isEnabled(feature) {
				findings = append(findings, port.newOffloadFault(feature,
					"%s merges packets (%s) before generic XDP runs on %s, which drops them as too big",
					port.name, feature.ethtoolKeyword, t.name))
			}
		}
	}
	for _, receiver := range append([]device{t.device}, t.ports...) {
		if t.hasVLANs && receiver.linkType == physicalLinkType && receiver.isEnabled(offloadRxVLAN) {
			findings = append(findings, receiver.newOffloadFault(offloadRxVLAN,
				"%s strips VLAN tags before XDP runs, so replies are sent untagged", receiver.name))
		}
	}
	if t.linkType == vethLinkType && isNativeXDP {
		findings = append(findings, t.checkVethPeer()...)
	}
	return findings
}

// checkVethPeer checks the settings that native XDP on a veth requires at the other end of the pair.
func (t topology) checkVethPeer() []api.Finding {
	if t.vethPeerErr != nil {
		return []api.Finding{offloadsCheck.newNote("ethtool -K PEER gro on tx off",
			"%s is a veth whose peer needs GRO on and checksum offload off, but the peer cannot be inspected: %v",
			t.name, t.vethPeerErr)}
	}
	var findings []api.Finding
	peer := t.vethPeer
	if !peer.hasXDPProgram && !peer.isEnabled(offloadGRO) {
		findings = append(findings, peer.newOffloadFault(offloadGRO,
			"%s, the veth peer of %s, drops every frame that XDP transmits, "+
				"because it has neither GRO nor an XDP program", peer.name, t.name))
	}
	if peer.isEnabled(offloadTxChecksum) {
		findings = append(findings, peer.newOffloadFault(offloadTxChecksum,
			"%s, the veth peer of %s, sends partial checksums, which XDP does not complete", peer.name, t.name))
	}
	if t.hasVLANs && peer.isEnabled(offloadTxVLAN) {
		findings = append(findings, peer.newOffloadFault(offloadTxVLAN,
			"%s, the veth peer of %s, passes VLAN tags as metadata, which XDP cannot read", peer.name, t.name))
	}
	return findings
}
