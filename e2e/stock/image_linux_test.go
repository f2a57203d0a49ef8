package stock

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

// kernelModules are the drivers that the tests use, and their dependencies.
var kernelModules = strings.Fields(`veth bridge stp llc 8021q garp mrp bonding tls
	ipip sit ip6_tunnel ip_tunnel tunnel4 tunnel6 fou fou6 udp_tunnel ip6_udp_tunnel`)

// A guestImage is a directory that becomes the guest's root file system.
type guestImage struct {
	t       *testing.T
	rootDir string
}

func (g guestImage) mustWriteFile(guestPath string, content []byte) {
	g.t.Helper()
	path := filepath.Join(g.rootDir, guestPath)
	testutil.Must(g.t, os.MkdirAll(filepath.Dir(path), 0o755))
	testutil.Must(g.t, os.WriteFile(path, content, 0o755))
}

func (g guestImage) mustCopyFile(guestPath, hostPath string) {
	g.t.Helper()
	content, err := os.ReadFile(hostPath)
	testutil.Must(g.t, err)
	g.mustWriteFile(guestPath, content)
}

// mustAddProgram copies a program of the host, and its shared libraries, to the guest.
func (g guestImage) mustAddProgram(name string) {
	g.t.Helper()
	path := testutil.RequireProgram(g.t, name)
	g.mustCopyFile("bin/"+name, path)
	// ldd fails for a static program, which needs no libraries.
	listing, _ := exec.Command(testutil.RequireProgram(g.t, "ldd"), path).Output()
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(listing), -1) {
		g.mustCopyFile(library, library)
	}
}

// mustAddKernelModules copies kernelModules from the tree under modulesDir to /modules in the guest.
func (g guestImage) mustAddKernelModules(modulesDir string) {
	g.t.Helper()
	testutil.Must(g.t, filepath.WalkDir(modulesDir, func(path string, _ fs.DirEntry, err error) error {
		name, isModule := strings.CutSuffix(filepath.Base(path), ".ko")
		if isModule && slices.Contains(kernelModules, name) {
			g.mustCopyFile("modules/"+name+".ko", path)
		}
		return err
	}))
}

// mustBuildGo runs the go command with goArgs on packagePath, and writes the static binary to guestPath.
func (g guestImage) mustBuildGo(guestPath, packagePath string, goArgs ...string) {
	g.t.Helper()
	args := slices.Concat(goArgs, []string{"-o", filepath.Join(g.rootDir, guestPath), packagePath})
	cmd := exec.Command(testutil.RequireProgram(g.t, "go"), args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	g.mustRun(cmd)
}

// mustCreateInitramfs returns the path of a cpio archive of the image.
func (g guestImage) mustCreateInitramfs() string {
	g.t.Helper()
	archivePath := filepath.Join(g.t.TempDir(), "initramfs")
	cmd := exec.Command("sh", "-c", `find . | busybox cpio -o -H newc >"$0"`, archivePath)
	cmd.Dir = g.rootDir
	g.mustRun(cmd)
	return archivePath
}

func (g guestImage) mustRun(cmd *exec.Cmd) {
	g.t.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		g.t.Fatalf("run %s: %v\n%s", cmd, err, output)
	}
}
