package cli

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/api"
)

// The flow hashes to a slot (hash table entry) that is adopting: its owner recently changed from backendA to
// backendB, so established connections still go to backendA.
func TestExplainOutput(t *testing.T) {
	details := &api.Backend{State: api.Draining, NextHopMAC: "02:00:00:00:00:01", Interface: "eth0", MTU: 1500}
	client := &fakeClient{explanation: api.Explanation{
		Service: webAddress, ServiceName: "web", Mode: api.L2, Client: clientAddress, Port: 80, ClientRate: 10,
		Slot: 31822, SlotState: api.Adopting, Owner: backendB,
		Previous: backendA, AdoptingFor: api.Duration(time.Minute),
		Decision: api.Decision{Backend: backendA, Reason: "previous owner", Details: details},
		SYN:      &api.Decision{Backend: backendB, Reason: "owner", Drop: "no_next_hop"},
	}}
	expectOutput(t, client, "explain web 198.51.100.7:40000", `
Flow:     198.51.100.7:40000 to 203.0.113.1:80/tcp
Service:  web, mode l2
Limit:    10 new connections a second from this client
Slot:     31822, adopting, owned by 192.0.2.2; its previous owner is 192.0.2.1 for 1m0s more
Entry:    none

Open connection goes to 192.0.2.1 (draining)
  Reason:    previous owner
  Next hop:  02:00:00:00:00:01 on eth0, MTU 1500

New connection is dropped as no_next_hop
  Reason:  owner
`)
}

func TestFlowsOutput(t *testing.T) {
	flow := api.Flow{
		Service: webAddress, Client: clientAddress, Port: 80, Backend: backendA, State: api.FlowOpen,
		ExpiresIn: api.Duration(time.Minute),
	}
	client := &fakeClient{flows: []api.Flow{flow}}
	expectOutput(t, client, "flows", `
TO                        CLIENT                 BACKEND          STATE       EXPIRES
203.0.113.1:80/tcp        198.51.100.7:40000     192.0.2.1        open        1m0s
Note: `+untrackedFlowsNote+"\n")
	runCommand(t, client, "", "flows --json").expectContains(t, 0, `"expires_in":"1m0s"}`+"\n]\n", untrackedFlowsNote)
	runCommand(t, &fakeClient{}, "", "flows").expectContains(t, 0, "No tracked flows.", "")
	expectOutput(t, &fakeClient{}, "flows --json", "[]\n")

	client.err = errors.New("read map")
	result := runCommand(t, client, "", "flows --json")
	result.expectContains(t, 1, "198.51.100.7", "read map")
	if strings.Contains(result.stdout, "]") {
		t.Errorf("output after an error = %q, expected an unterminated array", result.stdout)
	}
}

func TestCaptureTextOutput(t *testing.T) {
	const synFlag = 0x02
	for expectedLine, editPacket := range map[string]func(*api.Packet){
		"eth0 tcp 198.51.100.7:40000 > 203.0.113.1:80 SYN, 74 bytes: forwarded to 192.0.2.1": func(p *api.Packet) {
			p.TCPFlags = synFlag
		},
		"dropped as too_big, for backend 192.0.2.1; the sender was told": func(p *api.Packet) {
			p.Verdict = api.Dropped
			p.Drop = "too_big"
			p.Reported = true
		},
		"answering 198.51.100.7:40000 > 203.0.113.1:80, 74 bytes: forwarded to client": func(p *api.Packet) {
			p.Reply = true
		},
		"icmp 198.51.100.7 > 203.0.113.1 about 198.51.100.7:40000 > 203.0.113.1:80": func(p *api.Packet) {
			p.Protocol = unix.IPPROTO_ICMP
		},
		"slow-path tcp 198.51.100.7 > 203.0.113.1 fragment, 74 bytes": func(p *api.Packet) {
			p.Interface = ""
			p.Fragment = true
			p.Client = netip.AddrPort{}
			p.Port = 0
		},
	} {
		packet := &api.Packet{
			Interface: "eth0", Source: clientAddress.Addr(), Destination: webAddress.VIP, Protocol: unix.IPPROTO_TCP,
			Client: clientAddress, Port: 80, Verdict: api.Forwarded, Backend: backendA.Addr, Length: 74,
		}
		editPacket(packet)
		client := &fakeClient{captureRecords: []api.CaptureRecord{{}, {Packet: packet}, {Lost: 2}}}
		runCommand(t, client, "", "capture").expectContains(t, 0, expectedLine, "1 captured, 2 lost.\nNote: ")
	}
}

func TestCaptureCreatesFileOnlyAfterItStarts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "capture.pcapng")
	client := &fakeClient{err: errors.New("a capture is running")}
	runCommand(t, client, "", "capture -w "+path).expectContains(t, 1, "", "a capture is running")
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("stat after a rejected capture: error = %v, expected no file", err)
	}

	packet := &api.Packet{Verdict: api.Passed, Frame: []byte("frame"), Length: 5}
	client = &fakeClient{captureRecords: []api.CaptureRecord{{}, {Packet: packet}}}
	runCommand(t, client, "", "capture -w "+path).expectContains(t, 0, "", "1 captured, 0 lost.")
	content, err := os.ReadFile(path)
	if err != nil || !strings.Contains(string(content), "passed to this host") {
		t.Errorf("file content = %q (error %v), expected the verdict as a comment", content, err)
	}
}

func TestDoctorOutput(t *testing.T) {
	fault := api.Finding{Check: "backends", Level: api.Fault, Message: "no VIP", Fix: "ip addr", FixOn: backendA.Addr}
	client := &fakeClient{diagnosis: api.Diagnosis{Findings: []api.Finding{
		{Check: "kernel", Level: api.OK, Message: "supported"}, fault,
	}}}
	runCommand(t, client, "", "doctor").expectContains(t, 1, `ok     kernel    supported
fault  backends  no VIP
                 fix, on 192.0.2.1: ip addr
`, "1 of 2 findings are faults")

	client.diagnosis.Findings = slices.Repeat([]api.Finding{fault}, maxFindingsPerCheck+5)
	output := runCommand(t, client, "", "doctor").stdout
	if strings.Count(output, "no VIP") != maxFindingsPerCheck || strings.Count(output, "omitted") != 1 {
		t.Errorf("expected %d findings and one line about the omitted ones, got:\n%s", maxFindingsPerCheck, output)
	}
}
