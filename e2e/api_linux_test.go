package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

const apiDoc = "docs/api.md"

func TestAPIDocExamplesProduceDocumentedOutput(t *testing.T) {
	t.Parallel()
	testutil.RequireProgram(t, "curl")
	env := newEnvForPath(t, l2IPv4, 2)
	shellFunction := getCodeBlocks(t, apiDoc, "sh")
	examples := strings.Split("\n"+getCodeBlocks(t, apiDoc, "console"), "\n$ ")[1:]

	// The examples for capture and flows need traffic. Connections fail until one of the examples has added the
	// service.
	generateTraffic := func() error {
		if conn, err := env.dialVIP(time.Second); err == nil {
			conn.Close()
		}
		return nil
	}
	env.repeatDuring(50*time.Millisecond, generateTraffic, func() {
		for _, example := range examples {
			command, documentedOutput, _ := strings.Cut(strings.TrimSpace(example), "\n")
			output := env.mustRunShell(env.Balancer.Host, "%s%s --max-time 60", shellFunction, command)
			// In the documented output, an ellipsis stands for any text.
			expectMatch(t, output, "(?s)^"+strings.ReplaceAll(regexp.QuoteMeta(documentedOutput), "…", ".*")+"\n$")
		}
	})
}

func TestAPIDocListsEveryEndpoint(t *testing.T) {
	t.Parallel()
	doc := readDoc(t, apiDoc)
	examples := getCodeBlocks(t, apiDoc, "console")
	sourceFiles, err := filepath.Glob("../internal/server/control/*.go")
	testutil.Must(t, err)
	routePattern := regexp.MustCompile(`"([A-Z]+ /v1/([\w/]+))"`)
	routeCount := 0
	for _, sourceFile := range sourceFiles {
		if strings.HasSuffix(sourceFile, "_test.go") {
			continue
		}
		for _, match := range routePattern.FindAllStringSubmatch(mustReadFile(t, sourceFile), -1) {
			routeCount++
			route := match[1]
			resource := match[2]
			hasExample := regexp.MustCompile(`\$ api '?` + resource).MatchString(examples)
			if !strings.Contains(doc, "`"+route+"`") || !hasExample {
				t.Errorf("%s needs both a table row and an example for %s", apiDoc, route)
			}
		}
	}
	if documentedCount := strings.Count(doc, " /v1/"); routeCount != documentedCount {
		t.Errorf("the server has %d endpoints, and %s lists %d", routeCount, apiDoc, documentedCount)
	}
}

func TestAPIDocProgramWorksInAnotherModule(t *testing.T) {
	t.Parallel()
	goTool := testutil.RequireProgram(t, "go")
	env := newEnvForPath(t, l2IPv4, 2)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends[:1])
	moduleDir := t.TempDir()
	goDirective := regexp.MustCompile(`(?m)^go .*`).FindString(mustReadFile(t, "../go.mod"))
	for name, content := range map[string]string{
		"main.go": getCodeBlocks(t, apiDoc, "go"),
		"go.mod":  fmt.Sprintf("module example.com/client\n\n%s\n", goDirective),
		"go.work": fmt.Sprintf("%s\n\nuse .\nuse %q\n", goDirective, mustGetAbsolutePath(t, "..")),
	} {
		testutil.Must(t, os.WriteFile(filepath.Join(moduleDir, name), []byte(content), 0o600))
	}
	mustExec(t, moduleDir, goTool, "build", "-buildvcs=false", "-mod=readonly", "-o", "client")
	expectMatch(t, env.mustRunShell(env.Balancer.Host, "%s/client", moduleDir), `^(49|50|51)% of slots moved\n$`)
}

func TestAPIErrorCodesIdentifyTheCause(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, l2IPv4, 2)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends[:1])
	expectCode := func(expected api.ErrorCode, action api.Action, service string, backend netip.Addr) {
		t.Helper()
		change := api.Change{Action: action, Service: service, Backends: []api.Endpoint{{Addr: backend}}}
		_, err := env.newAPIClient().Change(t.Context(), change)
		apiErr, isAPIError := errors.AsType[*api.Error](err)
		if !isAPIError {
			t.Errorf("%s %s: error %v, expected an *api.Error with the code %s", action, service, err, expected)
		} else if apiErr.Code != expected {
			t.Errorf("%s %s: error %q has the code %s, expected %s", action, service, err, apiErr.Code, expected)
		}
	}
	nonMember := env.getBackendIPv4(1)
	expectCode(api.CodeUnknownService, api.AddBackends, "wbe", nonMember)
	expectCode(api.CodeUnknownBackend, api.DrainBackends, webService, nonMember)
	expectCode(api.CodeInvalidRequest, "bogus", webService, nonMember)
	env.mustFillStateDisk()
	expectCode(api.CodeStorageFull, api.AddBackends, webService, nonMember)
	env.mustStopDaemon()
	expectCode(api.CodeUnreachable, api.AddBackends, webService, nonMember)
}
