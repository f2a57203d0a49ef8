package netlab

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Host is a network namespace.
type Host struct {
	// Netlink configures the host's links, addresses, routes and neighbours.
	Netlink *netlink.Handle

	namespace netns.NsHandle
	// threadTasks run on an OS thread that stays in the namespace until Close. Child processes are started there,
	// because the kernel sends the parent-death signal when the thread that started the child exits.
	threadTasks chan func()

	mu       sync.Mutex
	cleanups []func() error
}

// hostSysctls override the settings that a new namespace inherits from the initial namespace, and disable duplicate
// address detection so that IPv6 addresses are usable immediately.
var hostSysctls = Sysctls{
	"ipv4/ip_forward":                        "0",
	"ipv4/conf/all/rp_filter":                "0",
	"ipv4/conf/default/rp_filter":            "0",
	"ipv6/conf/all/disable_ipv6":             "0",
	"ipv6/conf/default/accept_dad":           "0",
	"ipv6/conf/default/router_solicitations": "0",
}

// NewHost returns a host whose only interface is its loopback.
func NewHost() (*Host, error) {
	h := &Host{threadTasks: make(chan func())}
	created := make(chan error)
	go h.runNamespaceThread(created)
	if err := <-created; err != nil {
		return nil, fmt.Errorf("create a network namespace: %w", err)
	}
	h.onClose(func() error {
		close(h.threadTasks)
		return h.namespace.Close()
	})
	if err := h.configure(); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

// configure opens h.Netlink, applies hostSysctls and brings the loopback up.
func (h *Host) configure() error {
	err := h.RunInNamespace(func() (err error) {
		h.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	})
	if err != nil {
		return err
	}
	h.onClose(func() error {
		h.Netlink.Close()
		return nil
	})
	if err := h.SetSysctls(hostSysctls); err != nil {
		return err
	}
	return h.setLinkUp("lo")
}

// runNamespaceThread creates the namespace, sends the result to created, and then runs h.threadTasks. It never
// unlocks its OS thread, so the thread exits when it returns.
func (h *Host) runNamespaceThread(created chan<- error) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// The main thread cannot exit. Holding it locked forces the new goroutine onto another thread.
		defer runtime.UnlockOSThread()
		result := make(chan error)
		go h.runNamespaceThread(result)
		created <- <-result
		return
	}
	var err error
	h.namespace, err = netns.New()
	created <- err
	if err != nil {
		return
	}
	for task := range h.threadTasks {
		task()
	}
}

// RunInNamespace calls task inside the host's namespace. Sockets that task opens stay in the namespace, but
// goroutines that it starts run outside.
func (h *Host) RunInNamespace(task func() error) (err error) {
	runtime.LockOSThread()
	original, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("open the current namespace: %w", err)
	}
	defer original.Close()
	defer func() {
		if restoreErr := netns.Set(original); restoreErr != nil {
			// The thread stays locked, so that no other goroutine runs in the wrong namespace.
			err = errors.Join(err, fmt.Errorf("leave a namespace: %w", restoreErr))
			return
		}
		runtime.UnlockOSThread()
	}()
	if err := netns.Set(h.namespace); err != nil {
		return fmt.Errorf("enter a namespace: %w", err)
	}
	return task()
}

// NamespacePath returns a path by which other processes can enter the namespace, as in nsenter --net=PATH.
func (h *Host) NamespacePath() string { return getDescriptorPath(int(h.namespace)) }

// Sysctls maps paths under /proc/sys/net to their values.
type Sysctls map[string]string

// SetSysctls writes sysctls in the host's namespace.
func (h *Host) SetSysctls(sysctls Sysctls) error {
	return h.RunInNamespace(func() error {
		for path, value := range sysctls {
			if err := os.WriteFile("/proc/sys/net/"+path, []byte(value), 0); err != nil {
				return err
			}
		}
		return nil
	})
}

// Close stops the host's servers, kills its processes and releases the namespace, which the kernel removes once its
// last socket is closed.
func (h *Host) Close() error {
	h.mu.Lock()
	cleanups := h.cleanups
	h.cleanups = nil
	h.mu.Unlock()
	var err error
	for _, cleanup := range slices.Backward(cleanups) {
		err = errors.Join(err, cleanup())
	}
	return err
}

// onClose registers cleanup for Close, which runs the cleanups in reverse order.
func (h *Host) onClose(cleanup func() error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cleanups = append(h.cleanups, cleanup)
}

// getDescriptorPath returns a path to this process's descriptor fd that other processes can open too.
func getDescriptorPath(fd int) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd) }
