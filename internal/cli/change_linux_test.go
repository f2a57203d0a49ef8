package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestCommandLinesBecomeRequests(t *testing.T) {
	// The file starts with a byte-order mark, as if a Windows editor had saved it.
	denyFile := filepath.Join(t.TempDir(), "deny.txt")
	if err := os.WriteFile(denyFile, []byte("\ufeff198.51.100.0/24\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ commandLine, expectedRequest string }{
		{
			"service add 203.0.113.1:80 --name web --mode NAT --preserve-client",
			`{"action":"service.add","service":"203.0.113.1:80",` +
				`"settings":{"name":"web","mode":"nat","preserve_client":true}}`,
		},
		{
			"service set web --idle-timeout 1h --force --dry-run",
			`{"action":"service.set","service":"web","settings":{"idle_timeout":"1h0m0s"},"dry_run":true,"force":true}`,
		},
		{
			"service set web --allow none --deny 192.0.2.0/24 --deny @" + denyFile,
			`{"action":"service.set","service":"web",` +
				`"settings":{"allow":[],"deny":["192.0.2.0/24","198.51.100.0/24"]}}`,
		},
		{"service remove web", `{"action":"service.remove","service":"web"}`},
		{
			"backend add web 192.0.2.1 192.0.2.2:8080 --weight 0 --backup",
			`{"action":"backend.add","service":"web","backends":["192.0.2.1","192.0.2.2:8080"],` +
				`"weight":0,"backup":true}`,
		},
		{
			"backend set web 192.0.2.1 --backup=false --server-id 0A",
			`{"action":"backend.set","service":"web","backends":["192.0.2.1"],"backup":false,"server_id":"0a"}`,
		},
		{"backend drain web 192.0.2.1", `{"action":"backend.drain","service":"web","backends":["192.0.2.1"]}`},
		{"backend enable web 192.0.2.1", `{"action":"backend.enable","service":"web","backends":["192.0.2.1"]}`},
		{"backend remove web 192.0.2.1", `{"action":"backend.remove","service":"web","backends":["192.0.2.1"]}`},
		{"node drain --dry-run", `{"drained":true,"dry_run":true}`},
		{"node enable", `{"drained":false}`},
		{
			"explain web 198.51.100.7:40000 --port 80 --connection-id 0102",
			`{"service":"web","client":"198.51.100.7:40000","port":80,"connection_id":"AQI="}`,
		},
		{
			"flows web --client ::ffff:198.51.100.7 --backend 192.0.2.1 --state open --limit 5",
			`{"service":"web","client":"198.51.100.7/32","backend":"192.0.2.1","state":"open","limit":5}`,
		},
		{"capture --drop too_big --sample 10 -c 3", `{"drop":"too_big","one_in":10,"count":3,"snap_length":128}`},
		{"capture -w -", `{}`},
		{"doctor --interface eth0,eth1", `{"interfaces":["eth0","eth1"]}`},
	} {
		client := newFakeClient()
		if result := runCommand(t, client, "", test.commandLine); result.status != 0 {
			t.Errorf("lbctl %s: exit status %d: %s", test.commandLine, result.status, result.stderr)
		}
		client.expectRequest(t, test.expectedRequest)
	}
}

func TestServiceAddHelpExamplesAreValidServices(t *testing.T) {
	cmd, _, err := newTestRootCommand().Find([]string{"service", "add"})
	testutil.Must(t, err)
	toCommandLine := strings.NewReplacer("lbctl ", "", "'", "")
	for example := range strings.SplitSeq(cmd.Example, "\n") {
		client := newFakeClient()
		if result := runCommand(t, client, "", toCommandLine.Replace(example)); result.status != 0 {
			t.Fatalf("%s: exit status %d: %s", example, result.status, result.stderr)
		}
		change := client.lastRequest.(api.Change)
		address, err := spec.ParseAddress(change.Service)
		testutil.Must(t, err)
		if err := spec.NewService(address).Patched(change.Settings).Validate(); err != nil {
			t.Errorf("%s: the daemon would reject the service: %v", example, err)
		}
	}
}

func TestUsageErrorsSendNoRequest(t *testing.T) {
	for commandLine, expectedStderr := range map[string]string{
		"service add web":                             "web",
		"service add 203.0.113.1:80 --mode dsr":       "dsr",
		"service set web":                             "nothing to set",
		"service set web --slots many":                "expected an integer",
		"service set web --allow=":                    "to empty the list, specify none",
		"backend add web 192.0.2":                     "192.0.2",
		"backend add web 192.0.2.1 --weight 65536":    "65535",
		"backend set web 192.0.2.1":                   "[weight backup server-id]",
		"backend drain web 192.0.2.1 --timeout 1s":    "--timeout needs --wait",
		"backend drain web 192.0.2.1 --quiet-for=-1s": "must be positive",
		"explain web 198.51.100.7":                    "expected an address and a port",
		"flows --client 198.51.100.7:40000":           "expected an address without a port",
		"capture --drop slow":                         "too_big",
		"capture -s 100000":                           "expected 0 to 9216 bytes",
		"top --interval 1ms":                          "expected at least 100ms",
		"decap --interface none0 192.0.2.1":           "follow --from",
		"decap --interface none0 --from 192.0.2.0/33": "not an address or a prefix",
	} {
		client := newFakeClient()
		runCommand(t, client, "", commandLine).expectContains(t, 2, "", expectedStderr)
		client.expectRequest(t, "null")
	}
}

func TestDemoRejectsConflictingFlags(t *testing.T) {
	for expected, options := range map[string]demoOptions{
		"--http needs --keep": {httpAddress: "127.0.0.1:9100"},
		"omit --cluster":      {useCluster: true, shouldDetach: true},
	} {
		if err := options.validate(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%+v: error = %v, expected %q", options, err, expected)
		}
	}
}

func TestRejectedChangeHasExitStatus1(t *testing.T) {
	client := &fakeClient{err: &api.Error{Code: api.CodeStorageFull, Message: "disk is full"}}
	runCommand(t, client, "", "service remove web").expectContains(t, 1, "", "lbctl: disk is full\n")
}

// A slot is an entry of the service's hash table. Cut lists the backends whose connections a change terminates.
func TestChangeOutput(t *testing.T) {
	client := &fakeClient{result: api.Result{
		Service: "web", Changed: true, DryRun: true, Slots: 100, SlotsMoved: 25, ShareMoved: 0.25,
		Backends: []api.Endpoint{backendA, backendB},
		Cut:      []api.Endpoint{backendA},
		Checks:   []api.FirstCheck{{Backend: backendA, Passed: true}, {Backend: backendB, Reason: "refused"}},
		Notes:    []string{"sample note"},
	}}
	expectOutput(t, client, "backend add web 192.0.2.1 192.0.2.2", `
web: added 192.0.2.1 and 192.0.2.2; 25.00% of slots moved (25 of 100)
This cuts the connections of 192.0.2.1.
192.0.2.2 failed its health check, and is down until it passes: refused
192.0.2.1 passed the health check.
Note: sample note
Dry run: nothing was changed.
`)
	runCommand(t, client, "", "backend add web 192.0.2.1 --json").expectContains(t, 0, `"slots_moved": 25`, "")

	client.result.Checks = slices.Repeat([]api.FirstCheck{{Backend: backendA}}, maxPrintedCheckFailures+3)
	runCommand(t, client, "", "backend add web 192.0.2.1").expectContains(t, 0, "\n3 backends failed too;", "")

	client.result = api.Result{Service: "web"}
	expectOutput(t, client, "service remove web", "web: no change\n")
}

func TestNodeOutput(t *testing.T) {
	expectOutput(t, newFakeClient(), "node drain", "This balancer is now drained.\n")
	expectOutput(t, newFakeClient(), "node enable", "This balancer is already in service.\n")
}

func TestApplyOutput(t *testing.T) {
	const file = "services: [{address: '203.0.113.1:80', backends: [192.0.2.1]}]"
	client := &fakeClient{applyResult: api.ApplyResult{Changed: true, Unchanged: 2, Services: []api.Result{{
		Service: "web", Action: api.SetService, Slots: 100, SlotsMoved: 50, ShareMoved: 0.5,
		Cut: []api.Endpoint{backendB},
		Diff: []api.Difference{
			{Key: "hash", From: "maglev", To: "jump"},
			{Key: "backend 192.0.2.1", To: "weight 1"},
			{Key: "backend 192.0.2.2", From: "weight 1"},
		},
		Checks: []api.FirstCheck{{Backend: backendA, Reason: "refused"}},
	}}}}
	runCommand(t, client, file, "apply -f - --force").expectContains(t, 0, `~ web: 50.00% of slots moved (50 of 100)
    ~ hash: maglev -> jump
    + backend 192.0.2.1: weight 1
    - backend 192.0.2.2: weight 1
  This cuts the connections of 192.0.2.2.
  192.0.2.1 failed its first check: refused
Services: 0 added, 1 changed, 0 removed, 2 unchanged.
`, "")
	client.expectRequest(t,
		`{"services":[{"address":"203.0.113.1:80/tcp","backends":[{"address":"192.0.2.1"}]}],"force":true}`)

	client.applyResult = api.ApplyResult{Unchanged: 1}
	runCommand(t, client, file, "apply -f -").expectContains(t, 0, "already has the file's 1 service.", "")
}

func TestExportOutput(t *testing.T) {
	client := &fakeClient{specs: []api.ServiceSpec{{Address: webAddress}}}
	runCommand(t, client, "", "export").expectContains(t, 0, "address: 203.0.113.1:80/tcp", "")
	runCommand(t, client, "", "export --json").expectContains(t, 0, `"address": "203.0.113.1:80/tcp"`, "")
}
