package e2e

import (
	"encoding/json/v2"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

// Pins are the files in the BPF file system that keep the XDP program and its maps loaded while no daemon runs. "lbctl
// unload" removes them.

// layoutEdits simulate a future release. They map a regular expression in the sources of bpf/ to its replacement, and
// together change the offset of nearly every field of the pinned maps. They also add the drop reason "added".
var layoutEdits = map[string]string{
	`LAYOUT_VERSION = `: "${0}1 + ",
	`(MAX_SERVICES|MAX_LOCAL_MACS|MAX_PAGES|SLOTS_PER_PAGE) = `: "${0}64 + ",
	`struct (settings|page|counters|tracking_counters) \{`:      "$0 __u64 added[8];",
	`__u64 hash_seed;`:                           "__u64 added[8]; $0",
	`(__u16 service_chains.*)\n(.*vip_chains.*)`: "$2\n$1",
	`dropLabels = \[\]string\{`:                  `$0 BalancerDropReasonDROP_ADDED: "added",`,
	`enum drop_reason \{`:                        "$0 DROP_ADDED,",
	`_Static_assert\(sizeof\(struct service\).*`: "",
}

// buildWithChangedLayout builds lbctl with layoutEdits applied, and returns the path of the binary.
func buildWithChangedLayout(t testing.TB) string {
	t.Helper()
	for _, program := range []string{"go", "make", "clang-19"} {
		testutil.RequireProgram(t, program)
	}
	repoRoot := mustGetAbsolutePath(t, "..")
	buildDir := t.TempDir()
	mustExec(t, repoRoot, "cp", "-r", "go.mod", "go.sum", "Makefile", "bpf", buildDir)
	mustApplyLayoutEdits(t, filepath.Join(buildDir, "bpf"))
	mustExec(t, buildDir, "make", "generate")

	// An overlay builds the repository's Go source with the changed files in place of the committed ones.
	replacements := map[string]string{}
	for _, file := range []string{"bpf/balancer_bpfel.go", "bpf/balancer_bpfel.o", "bpf/counters.go"} {
		replacements[filepath.Join(repoRoot, file)] = filepath.Join(buildDir, file)
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replacements})
	testutil.Must(t, err)
	overlayPath := mustWriteTempFile(t, "overlay.json", string(overlay))
	binaryPath := filepath.Join(buildDir, "lbctl")
	mustExec(t, repoRoot, "env", "CGO_ENABLED=0", "go", "build", "-overlay", overlayPath, "-o", binaryPath,
		"./cmd/lbctl")
	return binaryPath
}

// mustApplyLayoutEdits applies layoutEdits to the C headers under sourceDir, and to the Go file that has the labels of
// the counters. Each edit must match at least once.
func mustApplyLayoutEdits(t testing.TB, sourceDir string) {
	t.Helper()
	paths := []string{filepath.Join(sourceDir, "counters.go")}
	testutil.Must(t, filepath.WalkDir(sourceDir, func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".h" {
			paths = append(paths, path)
		}
		return err
	}))
	for pattern, replacement := range layoutEdits {
		expression := regexp.MustCompile(pattern)
		hasMatched := false
		for _, path := range paths {
			if source := mustReadFile(t, path); expression.MatchString(source) {
				hasMatched = true
				testutil.Must(t, os.WriteFile(path, []byte(expression.ReplaceAllString(source, replacement)), 0o600))
			}
		}
		if !hasMatched {
			t.Fatalf("no file in bpf/ matches %q; update layoutEdits", pattern)
		}
	}
}

// wrapWithCapabilities returns the path of a script that runs binaryPath with fewer capabilities. boundingSet has
// the syntax of "setpriv --bounding-set".
func wrapWithCapabilities(t testing.TB, binaryPath, boundingSet string) string {
	t.Helper()
	// The lab's paths start with /proc/PID/fd of the test process, which a process with fewer capabilities cannot
	// open. The script therefore opens those directories before it drops any capability.
	script := fmt.Sprintf(`#!/bin/sh
exec 8<"${LBCTL_PIN_DIR%%/*}" 9<"${LBCTL_STATE_DIR%%/*}"
LBCTL_PIN_DIR=/proc/self/fd/8/${LBCTL_PIN_DIR##*/}
LBCTL_STATE_DIR=/proc/self/fd/9/${LBCTL_STATE_DIR##*/}
LBCTL_SOCKET=/proc/self/fd/9/${LBCTL_SOCKET##*/}
exec %s --bounding-set %s --inh-caps -all '%s' "$@"
`, testutil.RequireProgram(t, "setpriv"), boundingSet, binaryPath)
	// Another process creates the executable file. If the test process did, a concurrent fork could inherit the open
	// descriptor, and running the script would fail with ETXTBSY.
	scriptPath := filepath.Join(t.TempDir(), "lbctl")
	mustExec(t, "", "install", mustWriteTempFile(t, "script", script), scriptPath)
	return scriptPath
}
