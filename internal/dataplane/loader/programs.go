//go:build linux

package loader

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
)

// A Variant is a program that forwards like the main program and temporarily replaces it, for example to capture
// packets.
type Variant struct {
	// ProgramName is the program's bpf.BalancerProg name.
	ProgramName string
	// Maps holds the maps, by name, that the variant uses in place of the loader's.
	Maps map[string]*ebpf.Map
	// Constants holds values for the program's read-only variables, by name.
	Constants map[string]any
	// OnReloadError is called if the variant cannot be loaded over changed NAT tables. The main program then runs.
	OnReloadError func(error)
}

// forwardingPrograms holds the programs that can be attached to the interfaces.
type forwardingPrograms struct {
	main *ebpf.Program
	// variant is nil unless a Variant is active.
	variant *ebpf.Program
}

func (p forwardingPrograms) active() *ebpf.Program { return cmp.Or(p.variant, p.main) }

func (p forwardingPrograms) close() {
	p.main.Close()
	p.variant.Close()
}

// Program returns the program that forwards packets: the active variant, or else the main program. The result is
// valid until the variant or the NAT tables change.
func (l *Loader) Program() *ebpf.Program { return l.programs.active() }

// RunProgram passes one frame through [Loader.Program] in a test run. It is safe for concurrent use.
func (l *Loader) RunProgram(options *ebpf.RunOptions) (uint32, error) {
	l.programLock.RLock()
	defer l.programLock.RUnlock()
	return l.programs.active().Run(options)
}

// LoadProgram loads the program with the given bpf.BalancerProg name over the current maps. The caller closes it.
func (l *Loader) LoadProgram(name string) (*ebpf.Program, error) {
	program, err := l.loadProgram(l.newLoadRequest(l.natTables, name))
	if err != nil {
		return nil, fmt.Errorf("load program %s: %w", name, err)
	}
	return program, nil
}

// RunAuxiliary runs the program with the given bpf.BalancerProg name through BPF_PROG_TEST_RUN. The program is loaded
// on first use, because verification is slow on old kernels.
func (l *Loader) RunAuxiliary(name string, options *ebpf.RunOptions) (uint32, error) {
	if l.auxiliaryPrograms[name] == nil {
		program, err := l.LoadProgram(name)
		if err != nil {
			return 0, err
		}
		l.auxiliaryPrograms[name] = program
	}
	return l.auxiliaryPrograms[name].Run(options)
}

func (l *Loader) closeAuxiliaryPrograms() {
	for _, program := range l.auxiliaryPrograms {
		program.Close()
	}
	clear(l.auxiliaryPrograms)
}

// StartVariant loads variant and attaches it in place of the main program, without packet loss. It returns
// [ErrVariantActive] if another variant is active.
func (l *Loader) StartVariant(variant *Variant) error {
	if l.variant != nil {
		return ErrVariantActive
	}
	program, err := l.loadVariant(variant, l.natTables)
	if err != nil {
		return fmt.Errorf("load program %s: %w", variant.ProgramName, err)
	}
	if err := l.switchPrograms(forwardingPrograms{main: l.programs.main, variant: program}); err != nil {
		program.Close()
		return err
	}
	l.variant = variant
	return nil
}

// StopVariant attaches the main program again. It does nothing unless variant is active.
func (l *Loader) StopVariant(variant *Variant) error {
	if l.variant != variant {
		return nil
	}
	// The variant ends even if attaching fails, so that a later one can start.
	defer l.programs.variant.Close()
	l.variant = nil
	l.setPrograms(forwardingPrograms{main: l.programs.main})
	return l.refreshAttachment(l.programs.main)
}

func (l *Loader) loadVariant(variant *Variant, natTables []numberedMap) (*ebpf.Program, error) {
	request := l.newLoadRequest(natTables, variant.ProgramName)
	maps.Copy(request.maps, variant.Maps)
	maps.Copy(request.constants, variant.Constants)
	return l.loadProgram(request)
}

// reloadPrograms replaces the forwarding programs, without packet loss, by programs that use natTables. If it fails,
// the previous programs stay in use.
func (l *Loader) reloadPrograms(natTables []numberedMap) error {
	main, err := l.loadProgram(l.newLoadRequest(natTables, bpf.BalancerProgLbctl))
	if err != nil {
		return err
	}
	next := forwardingPrograms{main: main}
	var variantErr error
	if l.variant != nil {
		next.variant, variantErr = l.loadVariant(l.variant, natTables)
	}
	previous := l.programs
	if err := l.switchPrograms(next); err != nil {
		next.close()
		return err
	}
	previous.close()
	l.closeAuxiliaryPrograms()
	if variantErr != nil {
		l.variant.OnReloadError(variantErr)
		l.variant = nil
	}
	return nil
}

// switchPrograms replaces the forwarding programs with those in next. If attaching fails, it restores the current ones.
func (l *Loader) switchPrograms(next forwardingPrograms) error {
	if err := l.refreshAttachment(next.active()); err != nil {
		// This restores the interfaces that were already updated. Its error is ignored, because it probably fails at
		// the same interface as the call above.
		_ = l.refreshAttachment(l.programs.active())
		return err
	}
	l.setPrograms(next)
	return nil
}

func (l *Loader) setPrograms(programs forwardingPrograms) {
	l.programLock.Lock()
	defer l.programLock.Unlock()
	l.programs = programs
}
