// Package algorithm maps the algorithm names that 'lbctl hash' accepts to the hashing libraries.
package algorithm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lbctl/lbctl/chord"
	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/jump"
	"github.com/lbctl/lbctl/maglev"
	"github.com/lbctl/lbctl/modulo"
	"github.com/lbctl/lbctl/rendezvous"
	"github.com/lbctl/lbctl/ring"
)

// An Algorithm is a method of mapping keys to nodes, with an optional size parameter.
type Algorithm struct {
	// Name includes the size parameter if one was specified, as in "ring:20".
	Name string
	// Summary is the description that shell completion shows.
	Summary string
	// SupportsReplicas is true if NewPicker returns a [consistent.Ranker].
	SupportsReplicas bool
	// IgnoresWeights is true if all weights above 0 are treated as equal.
	IgnoresWeights bool
	// HashKey converts the text of a key to the value that the algorithm's pickers look up.
	HashKey func(text []byte) consistent.Key

	// size is the number of table slots, or of ring points per node. 0 selects the library's default.
	size int
	// validateSize is nil if the algorithm has no size parameter.
	validateSize func(size int) error
	build        buildFunc
}

type buildFunc func(nodes []consistent.Node, size int) (consistent.Picker, error)

// All returns every algorithm, each with its default size.
func All() []Algorithm {
	algorithms := []Algorithm{
		{Name: "modulo", Summary: "hash mod N; a change moves almost every key", build: ignoreSize(modulo.New)},
		{
			Name:         "maglev",
			Summary:      "a lookup table; maglev:SLOTS sets its size",
			validateSize: maglev.CheckSlots,
			build:        buildMaglev,
		},
		{Name: "jump", Summary: "numbered shards, added and removed only at the end", build: ignoreSize(jump.New)},
		{
			Name:             "ring",
			Summary:          "a hash ring; ring:POINTS sets the points per node",
			SupportsReplicas: true,
			validateSize:     validatePointCount,
			build:            buildRing,
		},
		{
			Name:             "ketama",
			Summary:          "the hash ring of libketama and memcached clients",
			SupportsReplicas: true,
			HashKey:          ring.KetamaKey,
			build:            ignoreSize(buildKetama),
		},
		{
			Name:             "rendezvous",
			Summary:          "highest random weight hashing",
			SupportsReplicas: true,
			build:            ignoreSize(rendezvous.New),
		},
		{Name: "rendezvous-tree", Summary: "rendezvous in logarithmic time", build: ignoreSize(rendezvous.NewTree)},
		{
			Name:             "chord",
			Summary:          "one identifier per node, and no weights",
			SupportsReplicas: true,
			IgnoresWeights:   true,
			build:            ignoreSize(buildChord),
		},
	}
	for i := range algorithms {
		if algorithms[i].HashKey == nil {
			algorithms[i].HashKey = consistent.Bytes
		}
	}
	return algorithms
}

// ignoreSize adapts a constructor that has no size parameter.
func ignoreSize[P consistent.Picker](build func([]consistent.Node) (P, error)) buildFunc {
	return func(nodes []consistent.Node, _ int) (consistent.Picker, error) { return build(nodes) }
}

func buildMaglev(nodes []consistent.Node, slotCount int) (consistent.Picker, error) {
	return maglev.New(nodes, maglev.Options{Slots: slotCount})
}

func buildRing(nodes []consistent.Node, pointsPerNode int) (consistent.Picker, error) {
	return ring.New(nodes, ring.Options{Points: pointsPerNode})
}

func buildKetama(nodes []consistent.Node) (*ring.Ring, error) {
	ketama, err := ring.NewKetama(nodes)
	if err != nil {
		return nil, err
	}
	return ketama.Ring(), nil
}

func buildChord(nodes []consistent.Node) (*chord.Ring, error) {
	return chord.New(nodes, chord.Options{})
}

func validatePointCount(pointCount int) error {
	if pointCount > ring.MaxPoints {
		return fmt.Errorf("%w: %d; expected at most %d", ring.ErrPoints, pointCount, ring.MaxPoints)
	}
	return nil
}

// FormatNames returns the comma-separated names of the algorithms that match filter. A nil filter matches all.
func FormatNames(filter func(Algorithm) bool) string {
	var names []string
	for _, candidate := range All() {
		if filter == nil || filter(candidate) {
			names = append(names, candidate.Name)
		}
	}
	return strings.Join(names, ", ")
}

// Parse parses text of the form NAME or NAME:SIZE, such as "maglev" or "ring:1". It ignores case.
func Parse(text string) (Algorithm, error) {
	name, sizeText, hasSize := strings.Cut(strings.ToLower(strings.TrimSpace(text)), ":")
	algorithms := All()
	index := slices.IndexFunc(algorithms, func(candidate Algorithm) bool { return candidate.Name == name })
	if index < 0 {
		return Algorithm{}, fmt.Errorf("unknown algorithm %q; expected one of %s", text, FormatNames(nil))
	}
	parsed := algorithms[index]
	if !hasSize {
		return parsed, nil
	}
	if parsed.validateSize == nil {
		return Algorithm{}, fmt.Errorf("%s has no size parameter; only ring:POINTS and maglev:SLOTS have one", name)
	}
	size, err := strconv.Atoi(sizeText)
	if err != nil || size < 1 {
		return Algorithm{}, fmt.Errorf("parse algorithm %q: expected a positive integer after the colon", text)
	}
	if err := parsed.validateSize(size); err != nil {
		return Algorithm{}, err
	}
	parsed.Name = fmt.Sprintf("%s:%d", name, size)
	parsed.size = size
	return parsed, nil
}

// NewPicker builds the algorithm's mapping of keys to nodes.
func (a Algorithm) NewPicker(nodes []consistent.Node) (consistent.Picker, error) {
	picker, err := a.build(nodes, a.size)
	if err != nil {
		return nil, fmt.Errorf("build %s: %w", a.Name, err)
	}
	return picker, nil
}
