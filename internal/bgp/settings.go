package bgp

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	gobgp "github.com/osrg/gobgp/v4/api"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/textfile"
)

// ErrNoRouterID reports that neither the settings nor the host provide an IPv4 address to use as the router ID.
var ErrNoRouterID = errors.New("determine the BGP router ID: this host has no IPv4 address; " +
	"set bgp.router_id to an IPv4 address that is unique in the AS, such as 10.0.0.7")

// These timers have the smallest values that GoBGP accepts.
const (
	connectRetrySeconds = 2
	idleHoldSeconds     = 1
)

const (
	// networkControlTOS is the TOS byte for DSCP CS6, to which congested links give priority.
	networkControlTOS = 0xc0
	// maxPasswordFileSize is in bytes, and allows for white space around the password.
	maxPasswordFileSize = 64 << 10
)

// Address families are compared by pointer, so these are the only two values.
var (
	ipv4Unicast = &gobgp.Family{Afi: gobgp.Family_AFI_IP, Safi: gobgp.Family_SAFI_UNICAST}
	ipv6Unicast = &gobgp.Family{Afi: gobgp.Family_AFI_IP6, Safi: gobgp.Family_SAFI_UNICAST}
)

// CheckSettings returns the error with which [Start] would reject settings, such as [ErrNoRouterID], and starts
// nothing. hostIPv4 is the host's IPv4 address, which is the default router ID.
func CheckSettings(settings config.BGP, hostIPv4 netip.Addr) error {
	if _, err := resolveRouterID(settings, hostIPv4); err != nil {
		return err
	}
	_, err := buildPeerConfigs(settings, false)
	return err
}

func resolveRouterID(settings config.BGP, hostIPv4 netip.Addr) (netip.Addr, error) {
	routerID := cmp.Or(settings.RouterID, settings.NextHopIPv4, hostIPv4)
	if !routerID.Is4() {
		return netip.Addr{}, ErrNoRouterID
	}
	return routerID, nil
}

func getAddressFamily(address netip.Addr) *gobgp.Family {
	if address.Is4() {
		return ipv4Unicast
	}
	return ipv6Unicast
}

// listSessionFamilies returns the address families that the session with peer carries. A session carries both, unless
// there is also a session of the other IP version with the same AS.
func listSessionFamilies(settings config.BGP, peer config.BGPPeer) []*gobgp.Family {
	hasSessionOfOtherVersion := slices.ContainsFunc(settings.Peers, func(other config.BGPPeer) bool {
		return other.ASN == peer.ASN && other.Address.Is4() != peer.Address.Is4()
	})
	if hasSessionOfOtherVersion {
		return []*gobgp.Family{getAddressFamily(peer.Address)}
	}
	return []*gobgp.Family{ipv4Unicast, ipv6Unicast}
}

// buildPeerConfigs converts settings.Peers to GoBGP's form, in the same order.
func buildPeerConfigs(settings config.BGP, restarting bool) ([]*gobgp.Peer, error) {
	var peerConfigs []*gobgp.Peer
	for _, peer := range settings.Peers {
		peerConfig, err := buildPeerConfig(settings, peer, restarting)
		if err != nil {
			return nil, fmt.Errorf("configure BGP peer %s: %w", peer.Address, err)
		}
		peerConfigs = append(peerConfigs, peerConfig)
	}
	return peerConfigs, nil
}

func buildPeerConfig(settings config.BGP, peer config.BGPPeer, restarting bool) (*gobgp.Peer, error) {
	if peer.BFD && peer.Multihop > 1 {
		return nil, fmt.Errorf(
			"BFD requires a directly connected router, but multihop is %d; remove bfd or multihop", peer.Multihop)
	}
	password, err := readPassword(peer)
	if err != nil {
		return nil, err
	}
	peerConfig := &gobgp.Peer{
		Conf:      &gobgp.PeerConf{NeighborAddress: peer.Address.String(), PeerAsn: peer.ASN, AuthPassword: password},
		Transport: &gobgp.Transport{RemotePort: uint32(peer.Port), IpTos: networkControlTOS},

		EbgpMultihop: &gobgp.EbgpMultihop{Enabled: peer.Multihop > 0, MultihopTtl: uint32(peer.Multihop)},
		Timers: &gobgp.Timers{Config: &gobgp.TimersConfig{
			HoldTime:               uint64(time.Duration(settings.HoldTime) / time.Second),
			ConnectRetry:           connectRetrySeconds,
			IdleHoldTimeAfterReset: idleHoldSeconds,
		}},
		// The notification bit of RFC 8538 stays clear, so that a router whose hold timer expires drops the routes
		// immediately and does not also wait for the restart time.
		GracefulRestart: &gobgp.GracefulRestart{
			Enabled:         settings.GracefulRestart,
			LocalRestarting: settings.GracefulRestart && restarting,
			RestartTime:     uint32(time.Duration(settings.RestartTime) / time.Second),
			DeferralTime:    selectionDeferralSeconds,
		},
	}
	if peer.Source.IsValid() {
		peerConfig.Transport.LocalAddress = peer.Source.String()
	}
	for _, family := range listSessionFamilies(settings, peer) {
		peerConfig.AfiSafis = append(peerConfig.AfiSafis, &gobgp.AfiSafi{
			Config: &gobgp.AfiSafiConfig{Family: family, Enabled: true},
			MpGracefulRestart: &gobgp.MpGracefulRestart{
				Config: &gobgp.MpGracefulRestartConfig{Enabled: settings.GracefulRestart},
			},
		})
	}
	return peerConfig, nil
}

// readPassword returns the TCP MD5 password of peer, which is empty if it has none.
func readPassword(peer config.BGPPeer) (string, error) {
	if peer.PasswordFile == "" {
		return peer.Password, nil
	}
	text, err := textfile.ReadFile(peer.PasswordFile, maxPasswordFileSize)
	if err != nil {
		return "", fmt.Errorf("read password_file: %w", err)
	}
	password := strings.TrimSpace(string(text))
	if password == "" || len(password) > config.MaxPasswordLength {
		return "", fmt.Errorf(
			"read password_file: %s contains %d bytes; it must contain only a password of 1 to %d bytes",
			peer.PasswordFile, len(password), config.MaxPasswordLength)
	}
	return password, nil
}
