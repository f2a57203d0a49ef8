package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// backendsDoc explains how to configure a backend. Each of its shell code blocks has a name, as in "```sh vip".
const backendsDoc = "docs/backends.md"

// readDoc returns a Markdown file, given its path from the root of the repository.
func readDoc(t testing.TB, docPath string) string {
	t.Helper()
	return mustReadFile(t, filepath.Join("..", docPath))
}

// getCodeBlocks returns the concatenated code blocks of a Markdown file that have the given label, such as "go" or "sh
// vip".
func getCodeBlocks(t testing.TB, docPath, label string) string {
	t.Helper()
	var code strings.Builder
	pattern := regexp.MustCompile("(?s)```" + label + "\n(.*?)```")
	for _, match := range pattern.FindAllStringSubmatch(readDoc(t, docPath), -1) {
		code.WriteString(match[1])
	}
	if code.Len() == 0 {
		t.Fatalf("%s has no code block with the label %q", docPath, label)
	}
	return code.String()
}

// getBackendsDocScript returns the shell commands of the named code block of backendsDoc.
func getBackendsDocScript(t testing.TB, blockName string) string {
	t.Helper()
	return getCodeBlocks(t, backendsDoc, "sh "+blockName)
}

// mustRunDocBlocks runs the named code blocks of backendsDoc on host, and returns their output.
func (env *testEnv) mustRunDocBlocks(host *netlab.Host, blockNames ...string) string {
	env.t.Helper()
	testutil.RequireProgram(env.t, "sysctl")
	var output strings.Builder
	for _, name := range blockNames {
		output.WriteString(env.mustRunShell(host, "%s", getBackendsDocScript(env.t, name)))
	}
	return output.String()
}

// mustAddDocumentedBackend adds a backend that has servers and strict reverse-path filtering. All of its other
// configuration comes from the named code blocks of backendsDoc.
func (env *testEnv) mustAddDocumentedBackend(segment *netlab.Segment, blockNames ...string) *netlab.Node {
	env.t.Helper()
	node := env.mustAddNode(fmt.Sprint("backend", len(env.Backends)+1), segment, netlab.PlainVeth)
	env.Backends = append(env.Backends, node)
	testutil.Must(env.t, node.SetSysctls(netlab.Sysctls{"ipv4/conf/all/rp_filter": "1"}))
	env.mustRunDocBlocks(node.Host, blockNames...)
	env.mustServeVIPs(node)
	return node
}
