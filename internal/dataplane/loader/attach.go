//go:build linux

package loader

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/internal/dataplane/xdp"
)

// CheckInterfaces returns [xdp.ErrForeignProgram] if one of o.Interfaces runs an XDP program that was not attached
// through o.PinDir.
func (o Options) CheckInterfaces() error {
	for _, iface := range o.Interfaces {
		hook, err := iface.Hook(o.PinDir)
		if err != nil {
			return err
		}
		if err := hook.CheckOwnership(iface); err != nil {
			return err
		}
	}
	return nil
}

// TakeOver replaces the program that a previous daemon left running by this loader's, and completes any flow table
// resize and any upgrade of the pinned maps' format. If the process dies meanwhile, the attached program still forwards
// correctly, and the next daemon continues from that step.
//
// attach must replace the running program with its argument, as [Loader.AttachProgram] does. During an upgrade,
// mergePages is called before and after the swap to copy what the previous program has written to its pages, the maps
// that hold the services' backends and counters.
func (l *Loader) TakeOver(attach func(*ebpf.Program) error, mergePages func() error) error {
	swap := func(program *ebpf.Program) error { return l.swapProgram(program, attach, mergePages) }
	for len(l.flowTables) > 1 {
		if err := l.migrateOldestFlowTable(swap); err != nil {
			return fmt.Errorf("resize the flow table: %w", err)
		}
	}
	return swap(l.Program())
}

func (l *Loader) swapProgram(program *ebpf.Program, attach func(*ebpf.Program) error, mergePages func() error) error {
	if err := l.mergePreviousMaps(mergePages); err != nil {
		return err
	}
	if err := l.commitDraft(); err != nil {
		return err
	}
	if err := attach(program); err != nil {
		return err
	}
	if l.upgrade == nil && len(l.flowTables) == 1 {
		return nil
	}
	// The previous program's last packets may still write to the maps that are about to be read.
	if err := l.WaitForGracePeriod(); err != nil {
		return err
	}
	if err := l.mergePreviousMaps(mergePages); err != nil {
		return err
	}
	return l.finishUpgrade()
}

// AttachProgram attaches program to the configured interfaces, replacing an earlier program without packet loss, and
// detaches the balancer from all other interfaces.
func (l *Loader) AttachProgram(program *ebpf.Program) error {
	l.isAttached = true
	hooks, err := l.attachToInterfaces(program, false)
	if err != nil {
		return err
	}
	// Native XDP cannot redirect to an interface whose driver lacks XDP, so all interfaces must then use generic mode.
	isGeneric := func(iface xdp.Interface) bool { return iface.Mode() == xdp.Generic }
	if slices.ContainsFunc(l.options.Interfaces, isGeneric) {
		if _, err := l.attachToInterfaces(program, true); err != nil {
			return err
		}
	}
	return detachAllExcept(l.options.PinDir, hooks)
}

// Reattach moves the program to the given interfaces. The caller must then update every service's next hops.
func (l *Loader) Reattach(interfaces []xdp.Interface) error {
	l.setInterfaces(interfaces)
	return l.AttachProgram(l.Program())
}

// refreshAttachment attaches program if the loader has attached a program before.
func (l *Loader) refreshAttachment(program *ebpf.Program) error {
	if !l.isAttached {
		return nil
	}
	return l.AttachProgram(program)
}

func (l *Loader) attachToInterfaces(program *ebpf.Program, forceGeneric bool) ([]xdp.Hook, error) {
	getProgram := func() (*ebpf.Program, error) { return program, nil }
	var hooks []xdp.Hook
	for _, iface := range l.options.Interfaces {
		// A deleted interface must not prevent attaching to the others.
		if iface.IsDeleted() {
			continue
		}
		hook, err := iface.Hook(l.options.PinDir)
		if err != nil {
			return nil, err
		}
		if err := hook.Attach(iface, xdp.Balancer, forceGeneric, getProgram); err != nil {
			return nil, err
		}
		hooks = append(hooks, hook)
	}
	return hooks, nil
}

func detachAllExcept(pinDir string, retained []xdp.Hook) error {
	for _, hook := range xdp.ListHooks(pinDir) {
		if slices.Contains(retained, hook) {
			continue
		}
		if err := hook.Detach(xdp.Balancer); err != nil {
			return err
		}
	}
	return nil
}
