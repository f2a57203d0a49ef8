package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
)

const modulePath = "github.com/lbctl/lbctl/"

// publicPackages lists the documented packages, relative to modulePath.
var publicPackages = []string{
	"api", "bounded", "chord", "consistent", "jump", "maglev", "modulo", "quiclb", "rendezvous", "replica", "ring",
	"slots",
}

// getImporter returns an importer that reads the compiler's export data for publicPackages and their dependencies.
var getImporter = sync.OnceValues(func() (types.Importer, error) {
	command := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}")
	for _, name := range publicPackages {
		command.Args = append(command.Args, modulePath+name)
	}
	command.Stderr = os.Stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("list export data: %w", err)
	}
	exportFiles := map[string]string{}
	for line := range strings.Lines(string(output)) {
		importPath, exportFile, _ := strings.Cut(strings.TrimSpace(line), " ")
		exportFiles[importPath] = exportFile
	}
	openExportFile := func(importPath string) (io.ReadCloser, error) { return os.Open(exportFiles[importPath]) }
	return importer.ForCompiler(token.NewFileSet(), "gc", openExportFile), nil
})

func mustImport(t *testing.T, importPath string) *types.Package {
	t.Helper()
	packageImporter, err := getImporter()
	if err != nil {
		t.Fatal(err)
	}
	imported, err := packageImporter.Import(importPath)
	if err != nil {
		t.Fatal(err)
	}
	return imported
}

// listExportedObjects returns the exported package-level declarations of pkg.
func listExportedObjects(pkg *types.Package) []types.Object {
	var objects []types.Object
	for _, name := range pkg.Scope().Names() {
		if token.IsExported(name) {
			objects = append(objects, pkg.Scope().Lookup(name))
		}
	}
	return objects
}

func isInternalPackage(pkg *types.Package) bool {
	return pkg != nil && strings.HasPrefix(pkg.Path(), modulePath+"internal/")
}
