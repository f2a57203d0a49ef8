//go:build linux

// Package dataplane assembles the components that control the XDP program:
//
//   - loader loads, pins and attaches the program, and resizes and upgrades its maps.
//   - servicemap installs services, backends and slots, which are the hash buckets that map flows to backends.
//   - conntrack expires, lists and imports flow entries.
//   - slowpath and capture are started separately, on top of the loader.
//
// The pinned maps are the only record of what is installed, and every write leaves them consistent, so the daemon may
// be killed at any time. A [Dataplane] and its components must be used from one goroutine.
package dataplane

import (
	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
)

// A Dataplane is a loaded XDP program with its services and flows.
type Dataplane struct {
	Loader    *loader.Loader
	Services  *servicemap.Map
	Conntrack *conntrack.Tracker

	maintenance maintenance
}

// Open locks options.PinDir and loads the XDP program with the maps that are pinned there, or with new maps if there
// are none. A program that is already attached keeps forwarding until [Dataplane.Attach]. [loader.Open] lists the
// errors.
func Open(options loader.Options) (*Dataplane, error) {
	programLoader, err := loader.Open(options)
	if err != nil {
		return nil, err
	}
	services, err := servicemap.Open(programLoader)
	if err != nil {
		programLoader.Abort()
		return nil, err
	}
	tracker := conntrack.NewTracker(programLoader, services)
	return &Dataplane{
		Loader:      programLoader,
		Services:    services,
		Conntrack:   tracker,
		maintenance: newMaintenance(services, tracker),
	}, nil
}

// Close releases all handles. The pinned program keeps forwarding.
func (d *Dataplane) Close() {
	d.Services.Close()
	d.Loader.Close()
}

// Abort closes the data plane after a failed start. It also removes the pinned objects if Open created them.
func (d *Dataplane) Abort() {
	d.Services.Close()
	d.Loader.Abort()
}

// Attach attaches the program to the configured interfaces, replacing an earlier program without packet loss, and
// detaches it from all others. It must be called before [Dataplane.Maintain], because a resized flow table is
// incomplete until then.
func (d *Dataplane) Attach() error { return d.TakeOver(d.Loader.AttachProgram) }

// TakeOver is [Dataplane.Attach] with a custom function that replaces the running program.
func (d *Dataplane) TakeOver(attach func(*ebpf.Program) error) error {
	if err := d.Loader.TakeOver(attach, d.Services.MergePreviousProgram); err != nil {
		return err
	}
	d.Services.FinishUpgrade()
	return nil
}
