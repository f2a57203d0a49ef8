//go:build linux

package doctor

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
)

// CheckHost checks the kernel version, the privileges of this process, the BPF pin directory and the named interfaces
// of the current network namespace. The XDP program must be running on attachedInterfaces, but is optional on
// otherInterfaces.
func CheckHost(pinDir string, attachedInterfaces, otherInterfaces []string) []api.Finding {
	findings := []api.Finding{checkKernel(), checkPrivileges(), checkPinDir(pinDir)}
	names := slices.Concat(attachedInterfaces, otherInterfaces)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		findings = append(findings, checkInterface(name, pinDir, slices.Contains(attachedInterfaces, name))...)
	}
	return findings
}

func checkKernel() api.Finding {
	if err := xdp.CheckKernel(); err != nil {
		return kernelCheck.newFault("", "%v", err)
	}
	return kernelCheck.newOK("the kernel version is supported")
}

func checkPrivileges() api.Finding {
	const fix = "sudo lbctl doctor"
	if err := xdp.CheckPrivileges(); err != nil {
		return privilegesCheck.newFault(fix, "%v", err)
	}
	// A packet socket with protocol 0 receives no frames.
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return privilegesCheck.newFault(fix,
			"open packet socket: %v; health checks and fragments need CAP_NET_RAW", err)
	}
	_ = unix.Close(socket)
	return privilegesCheck.newOK("this process has all capabilities that the daemon needs")
}

func checkPinDir(pinDir string) api.Finding {
	if err := xdp.CheckBPFFS(pinDir); err != nil {
		return bpffsCheck.newFault(buildMountCommand(pinDir), "%v; you can also choose another --pin-dir", err)
	}
	return bpffsCheck.newOK("%s is on a bpffs", pinDir)
}

// buildMountCommand returns a command that mounts a BPF file system at or above pinDir.
func buildMountCommand(pinDir string) string {
	const defaultMountPoint = "/sys/fs/bpf"
	if strings.HasPrefix(pinDir+"/", defaultMountPoint+"/") {
		return "mount -t bpf bpf " + defaultMountPoint
	}
	return fmt.Sprintf("mkdir -p %s && mount -t bpf bpf %[1]s", quoteShellWord(pinDir))
}
