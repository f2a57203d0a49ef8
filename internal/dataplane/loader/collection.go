//go:build linux

package loader

import (
	"fmt"
	"iter"
	"maps"
	"strings"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/layout"
)

// stateSection is the ELF section, and therefore the map, that holds the program's global state.
const stateSection = ".bss"

// bucketCountVariables names, for each resizable table, the constant that gives the program the table's size. If the
// constant is 0, the verifier removes the code that uses the table.
var bucketCountVariables = map[string]string{
	bpf.BalancerMapFlows:          bpf.BalancerVarFlowBucketCount,
	bpf.BalancerMapOldFlows:       bpf.BalancerVarOldFlowBucketCount,
	bpf.BalancerMapConnections:    bpf.BalancerVarNatBucketCount,
	bpf.BalancerMapOldConnections: bpf.BalancerVarOldNatBucketCount,
}

// getBaseSpec parses the embedded object file once and configures it for the host's CPU count. The result is shared and
// is never modified, so a failed load cannot affect a later one.
var getBaseSpec = sync.OnceValues(func() (*ebpf.CollectionSpec, error) {
	spec, err := bpf.LoadBalancer()
	if err != nil {
		return nil, err
	}
	cpuCount, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, fmt.Errorf("count the possible CPUs: %w", err)
	}
	spec.Maps[bpf.BalancerMapPages].InnerMap.ValueSize = uint32(bpf.PageSize(cpuCount))
	return spec, spec.Variables[bpf.BalancerVarPossibleCpuCount].Set(uint32(cpuCount))
})

// getOwnLayout returns the layout (format description) of the maps that this release pins. The result is shared and
// must not be modified.
var getOwnLayout = sync.OnceValues(func() (layout.Layout, error) {
	spec, err := getBaseSpec()
	if err != nil {
		return layout.Layout{}, err
	}
	return layout.FromSpec(spec)
})

// NewMapSpec returns a copy of the definition of the map with the given bpf.BalancerMap name.
func NewMapSpec(name string) (*ebpf.MapSpec, error) {
	spec, err := getBaseSpec()
	if err != nil {
		return nil, err
	}
	return spec.Maps[name].Copy(), nil
}

// A loadRequest describes one load of programs into the kernel.
type loadRequest struct {
	programNames []string
	// maps holds the existing maps that the programs use, by name. The load creates any other map.
	maps map[string]*ebpf.Map
	// constants holds values for the program's read-only variables, by name.
	constants map[string]any
	// pinnedMapNames lists the maps that are opened from their pins, or else created and pinned.
	pinnedMapNames []string
}

// newLoadRequest returns a request to load programs over the loader's maps, its newest flow table and natTables.
func (l *Loader) newLoadRequest(natTables []numberedMap, programNames ...string) loadRequest {
	request := loadRequest{
		programNames: programNames,
		maps:         maps.Clone(l.maps),
		constants:    map[string]any{bpf.BalancerVarClusterEnabled: l.options.Clustered},
	}
	request.maps[bpf.BalancerMapFlows] = l.FlowTable()
	if len(natTables) > 0 {
		request.maps[bpf.BalancerMapConnections] = natTables[len(natTables)-1].Map
	}
	if len(natTables) > 1 {
		request.maps[bpf.BalancerMapOldConnections] = natTables[len(natTables)-2].Map
	}
	return request
}

// buildSpec returns a private spec with only the requested programs, sized for the request's maps.
func (r loadRequest) buildSpec() (*ebpf.CollectionSpec, error) {
	base, err := getBaseSpec()
	if err != nil {
		return nil, err
	}
	spec := &ebpf.CollectionSpec{
		Maps:      map[string]*ebpf.MapSpec{},
		Programs:  map[string]*ebpf.ProgramSpec{},
		Variables: map[string]*ebpf.VariableSpec{},
		Types:     base.Types,
		ByteOrder: base.ByteOrder,
	}
	for _, name := range r.programNames {
		spec.Programs[name] = base.Programs[name]
	}
	// Shallow copies suffice, because only top-level fields change. A deep copy would duplicate the BTF types.
	for name, mapSpec := range base.Maps {
		spec.Maps[name] = new(*mapSpec)
	}
	for name, existing := range r.maps {
		spec.Maps[name].MaxEntries = existing.MaxEntries()
	}
	for _, name := range r.pinnedMapNames {
		spec.Maps[name].Pinning = ebpf.PinByName
	}
	for name, variable := range base.Variables {
		// The library maps the section of each listed variable into memory, and the loader has already mapped the
		// state's section.
		if variable.SectionName != stateSection {
			spec.Variables[name] = variable.Copy()
		}
	}
	constants := maps.Clone(r.constants)
	for mapName, variableName := range bucketCountVariables {
		if table := r.maps[mapName]; table != nil {
			constants[variableName] = table.MaxEntries()
		}
	}
	for name, value := range constants {
		if err := spec.Variables[name].Set(value); err != nil {
			return nil, fmt.Errorf("set constant %s: %w", name, err)
		}
	}
	return spec, nil
}

func (l *Loader) loadCollection(request loadRequest) (*ebpf.Collection, error) {
	spec, err := request.buildSpec()
	if err != nil {
		return nil, err
	}
	return ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{
		Maps:            ebpf.MapOptions{PinPath: l.mapsDir()},
		MapReplacements: request.maps,
	})
}

// loadProgram loads a request that names one program. The caller closes the program.
func (l *Loader) loadProgram(request loadRequest) (*ebpf.Program, error) {
	collection, err := l.loadCollection(request)
	if err != nil {
		return nil, err
	}
	defer collection.Close()
	return collection.DetachProgram(request.programNames[0]), nil
}

// loadMainProgram performs the first load, which also creates or opens the maps that all later loads share.
func (l *Loader) loadMainProgram() error {
	request := l.newLoadRequest(l.natTables, bpf.BalancerProgLbctl, bpf.BalancerProgReadClock)
	request.pinnedMapNames = append([]string{bpf.BalancerMapPages}, layout.FixedMaps...)
	collection, err := l.loadCollection(request)
	if err != nil {
		return err
	}
	defer collection.Close()
	l.programs.main = collection.DetachProgram(bpf.BalancerProgLbctl)
	l.clockProgram = collection.DetachProgram(bpf.BalancerProgReadClock)
	for name := range collection.Maps {
		_, isTable := bucketCountVariables[name]
		isDataSection := strings.HasPrefix(name, ".")
		if !isTable && !isDataSection {
			l.maps[name] = collection.DetachMap(name)
		}
	}
	return nil
}

func closeMaps(handles iter.Seq[*ebpf.Map]) {
	for handle := range handles {
		handle.Close()
	}
}
