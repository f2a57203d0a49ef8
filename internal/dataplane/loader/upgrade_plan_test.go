//go:build linux

package loader

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/layout"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A layout is the versioned format of the XDP program's pinned maps. Each released layout is recorded in a JSON file.

func TestEveryRecordedLayoutCanBeUpgraded(t *testing.T) {
	ownLayout, err := getOwnLayout()
	testutil.Must(t, err)
	paths, err := filepath.Glob("../layout/testdata/layout-*.json")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no recorded layouts (error %v)", err)
	}
	for _, path := range paths {
		encoded, err := os.ReadFile(path)
		testutil.Must(t, err)
		recorded, err := layout.Parse(encoded)
		testutil.Must(t, err)
		if _, err := planUpgrade(recorded, ownLayout); err != nil {
			t.Errorf("maps with the layout in %s cannot be upgraded: %v", path, err)
		}
	}
}
