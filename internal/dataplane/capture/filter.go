//go:build linux

package capture

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/spec"
)

const (
	// MaxSnapLength is the maximum number of bytes that are captured of one frame.
	MaxSnapLength = len(bpf.CaptureSample{}.Frame)
	// AnyDrop is the value of [Filter.Drop] that matches every dropped packet.
	AnyDrop = "any"
)

// ErrInvalidFilter means that a field of a [Filter] has an invalid value.
var ErrInvalidFilter = errors.New("invalid capture filter")

// A Filter selects the packets to capture. A field that has its zero value matches every packet.
type Filter struct {
	Service spec.Address
	Client  netip.Prefix
	Backend netip.Addr
	// Drop is one of [DropReasons], or [AnyDrop].
	Drop string
	// OneIn captures each matching packet with probability 1/OneIn.
	OneIn uint32
	// SnapLength is the number of bytes to capture of each frame. 0 means [MaxSnapLength].
	SnapLength int
}

// DropReasons returns the names of the reasons for which the program drops packets.
func DropReasons() []string { return bpf.DropReasonLabels() }

func (f Filter) encode() (bpf.CaptureFilter, error) {
	if f.SnapLength < 0 || f.SnapLength > MaxSnapLength {
		return bpf.CaptureFilter{}, fmt.Errorf("%w: snap length %d is out of range; specify up to %d bytes",
			ErrInvalidFilter, f.SnapLength, MaxSnapLength)
	}
	encoded := bpf.CaptureFilter{
		Vip:            bpf.EncodeAddress(f.Service.VIP),
		Protocol:       uint8(f.Service.Protocol),
		FirstPort:      f.Service.Ports.First,
		LastPort:       f.Service.Ports.Last,
		Backend:        bpf.EncodeAddress(f.Backend),
		MatchBackend:   f.Backend.IsValid(),
		DroppedOnly:    f.Drop != "",
		SampleInterval: f.OneIn,
		SnapLength:     uint32(cmp.Or(f.SnapLength, MaxSnapLength)),
	}
	if f.Client.IsValid() {
		// The program holds an IPv4 address in its IPv4-mapped IPv6 form.
		prefixLength := 128 - f.Client.Addr().BitLen() + f.Client.Bits()
		encoded.Client = bpf.EncodeAddress(f.Client.Masked().Addr())
		encoded.ClientMask.Bytes = [16]byte(net.CIDRMask(prefixLength, 128))
	}
	if f.Drop == "" || f.Drop == AnyDrop {
		return encoded, nil
	}
	reason := slices.Index(DropReasons(), f.Drop)
	if reason < 0 {
		return bpf.CaptureFilter{}, fmt.Errorf("%w: unknown drop reason %q; specify %s, or one of %s",
			ErrInvalidFilter, f.Drop, AnyDrop, strings.Join(DropReasons(), ", "))
	}
	encoded.DropReason = uint8(reason)
	encoded.MatchDropReason = true
	return encoded, nil
}
