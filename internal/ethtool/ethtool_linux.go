// Package ethtool reads and sets a network interface's offload features, in the calling thread's network namespace.
//
// It issues the ioctl itself because github.com/safchain/ethtool 0.7 passes stack addresses to the kernel as integers.
// When the goroutine's stack moves during such a call, the result is lost and the kernel writes to freed memory.
package ethtool

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// featureStringSet is ETH_SS_FEATURES, and featureNameSize is ETH_GSTRING_LEN, from linux/ethtool.h.
	featureStringSet = 4
	featureNameSize  = 32
	// maxFeatureCount is the capacity of the request buffers. It exceeds the 64 features that fit in the kernel's
	// feature mask.
	maxFeatureCount  = 256
	featuresPerBlock = 32
)

// ReadFeatures reports which features of the named interface are active, by the kernel's names such as "rx-gro".
func ReadFeatures(interfaceName string) (map[string]bool, error) {
	// The three requests are struct ethtool_sset_info, struct ethtool_gstrings and struct ethtool_gfeatures.
	setInfo := struct {
		command, reserved uint32
		setMask           uint64
		featureCount      uint32
	}{command: unix.ETHTOOL_GSSET_INFO, setMask: 1 << featureStringSet}
	if err := runIoctl(interfaceName, unsafe.Pointer(&setInfo)); err != nil {
		return nil, fmt.Errorf("count the features of %s: %w", interfaceName, err)
	}
	if setInfo.featureCount > maxFeatureCount {
		return nil, fmt.Errorf("read the features of %s: the kernel has %d, and the limit is %d",
			interfaceName, setInfo.featureCount, maxFeatureCount)
	}
	names := struct {
		command, stringSet, count uint32
		values                    [maxFeatureCount][featureNameSize]byte
	}{command: unix.ETHTOOL_GSTRINGS, stringSet: featureStringSet, count: setInfo.featureCount}
	if err := runIoctl(interfaceName, unsafe.Pointer(&names)); err != nil {
		return nil, fmt.Errorf("read the feature names of %s: %w", interfaceName, err)
	}
	states := struct {
		command, blockCount uint32
		blocks              [maxFeatureCount / featuresPerBlock]struct{ available, requested, active, fixed uint32 }
	}{command: unix.ETHTOOL_GFEATURES, blockCount: maxFeatureCount / featuresPerBlock}
	if err := runIoctl(interfaceName, unsafe.Pointer(&states)); err != nil {
		return nil, fmt.Errorf("read the features of %s: %w", interfaceName, err)
	}

	features := map[string]bool{}
	for i := range names.count {
		name := unix.ByteSliceToString(names.values[i][:])
		features[name] = states.blocks[i/featuresPerBlock].active>>(i%featuresPerBlock)&1 == 1
	}
	return features, nil
}

// DisableTxChecksum turns off the named interface's transmit checksum offload, as `ethtool -K NAME tx off` does.
func DisableTxChecksum(interfaceName string) error {
	request := struct{ command, isEnabled uint32 }{command: unix.ETHTOOL_STXCSUM}
	if err := runIoctl(interfaceName, unsafe.Pointer(&request)); err != nil {
		return fmt.Errorf("disable checksum offload on %s: %w", interfaceName, err)
	}
	return nil
}

// runIoctl issues SIOCETHTOOL for the named interface. The kernel reads and writes the struct at request.
func runIoctl(interfaceName string, request unsafe.Pointer) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	// This is struct ifreq. Its data field stays a pointer, so the runtime updates it if the stack moves.
	ifreq := struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: request}
	copy(ifreq.name[:unix.IFNAMSIZ-1], interfaceName)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&ifreq)))
	if errno != 0 {
		return errno
	}
	return nil
}
