package e2e

import (
	"debug/buildinfo"
	"debug/elf"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

func TestArchivesContainStaticBinaryNoticesAndManPages(t *testing.T) {
	t.Parallel()
	archives, err := filepath.Glob(filepath.Join(requireDistDir(t), "*.tar.gz"))
	if err != nil || len(archives) == 0 {
		t.Fatalf("no archive found (error: %v); run make dist", err)
	}
	for _, archive := range archives {
		dir := t.TempDir()
		mustExec(t, dir, "tar", "-xf", archive)
		binaryPath := filepath.Join(dir, "bin/lbctl")
		binary, err := elf.Open(binaryPath)
		testutil.Must(t, err)
		defer binary.Close()
		arch := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[binary.Machine]
		if !strings.HasSuffix(archive, "-"+arch+".tar.gz") {
			t.Errorf("%s contains a binary for %s", archive, binary.Machine)
		}
		if binary.Section(".interp") != nil || binary.Section(".symtab") != nil {
			t.Errorf("the binary in %s is not both static and stripped", archive)
		}

		info, err := buildinfo.ReadFile(binaryPath)
		testutil.Must(t, err)
		notices := mustReadFile(t, filepath.Join(dir, "share/doc/lbctl/THIRD-PARTY-NOTICES"))
		for _, module := range info.Deps {
			if !strings.Contains(notices, module.Path+"@"+module.Version+":") {
				t.Errorf("THIRD-PARTY-NOTICES has no entry for %s", module.Path)
			}
			if strings.Contains(module.Path, "md2man") {
				t.Errorf("the binary links %s, which only the man page generator needs", module.Path)
			}
		}
		manDir := filepath.Join(dir, "share/man/man8")
		manPages := mustExec(t, manDir, "gzip", "-dc", "lbctl-run.8.gz", "lbctl-hash-lookup.8.gz")
		expectMatch(t, manPages, "max-flows", "KEY<TAB>NODE")
	}
}

func TestPackageVersionIncreasesWithEachCommitAndTag(t *testing.T) {
	t.Parallel()
	testutil.RequireProgram(t, "git")
	testutil.RequireProgram(t, "dpkg")
	const commit = "git -c user.name=test -c user.email=test@example.com " +
		"commit --quiet --allow-empty --no-gpg-sign -m ."
	versionScript := mustGetAbsolutePath(t, "../packaging/version")
	repoDir := t.TempDir()
	previousVersion := "0"
	// In expectedVersion, HASH stands for an abbreviated commit hash.
	for _, step := range []struct{ script, expectedVersion string }{
		{"git init --quiet; " + commit, `v0.0.0+1.gHASH`},
		{"git tag vendor; " + commit, `v0.0.0+2.gHASH`},
		{"git tag v1.2.0-rc.1", `v1.2.0-rc.1`},
		{commit, `v1.2.0-rc.1+1.gHASH`},
		{"git tag v1.2.0", `v1.2.0`},
		{"touch file; git add file", `v1.2.0+0.gHASH.dirty`},
		{commit, `v1.2.0+1.gHASH`},
	} {
		mustExec(t, repoDir, "sh", "-ec", step.script)
		version := strings.TrimSpace(mustExec(t, repoDir, versionScript))
		expectMatch(t, version,
			"^"+strings.Replace(regexp.QuoteMeta(step.expectedVersion), "HASH", "[0-9a-f]{7}", 1)+"$")
		// nfpm, which builds the packages, drops the "v" and marks a prerelease with "~".
		packageVersion := strings.Replace(strings.TrimPrefix(version, "v"), "-", "~", 1)
		mustExec(t, repoDir, "dpkg", "--compare-versions", previousVersion, "lt", packageVersion)
		previousVersion = packageVersion
	}
}
