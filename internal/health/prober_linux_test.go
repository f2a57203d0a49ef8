package health

import (
	"crypto/tls"
	"encoding/json/v2"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/lbctl/lbctl/internal/health/probe"
	"github.com/lbctl/lbctl/internal/health/probe/probetest"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestMain(m *testing.M) { probetest.RunIsolated(m) }

// closedPort is below the ephemeral range, so no test server listens on it.
const closedPort = 1

// A probeFixture is a checker with real servers at serverAddr. If path is zero, the servers are on the loopback
// interface, and probes use ordinary sockets.
type probeFixture struct {
	t          *testing.T
	backend    *probetest.Backend
	checker    *Checker
	path       probe.Path
	serverAddr netip.Addr
}

func newProbeFixture(t *testing.T, path probe.Path, serverAddr netip.Addr) probeFixture {
	t.Parallel()
	backend := probetest.NewBackend(t)
	checker, err := NewChecker(backend)
	testutil.Must(t, err)
	t.Cleanup(checker.Close)
	return probeFixture{t: t, backend: backend, checker: checker, path: path, serverAddr: serverAddr}
}

// runForEachTransport runs test through the user-space TCP/IP stack of package probe and through ordinary sockets, for
// IPv4 and IPv6.
func runForEachTransport(t *testing.T, test func(*testing.T, probeFixture)) {
	t.Parallel()
	for _, family := range netlab.Families {
		t.Run("path/"+family.String(), func(t *testing.T) {
			test(t, newProbeFixture(t, probetest.NewPath(family), netlab.VIP[family]))
		})
		t.Run("socket/"+family.String(), func(t *testing.T) {
			test(t, newProbeFixture(t, probe.Path{}, probetest.BackendAddrs[family]))
		})
	}
}

// expectReason probes port once with the check that checkJSON describes. The failure reason must contain
// expectedReason, and be short and printable. An empty expectedReason means that the probe must succeed.
func (f probeFixture) expectReason(port int, checkJSON, expectedReason string) {
	f.t.Helper()
	target := Target{Address: netip.AddrPortFrom(f.serverAddr, uint16(port)), Path: f.path}
	target.Key.Service.VIP = netip.MustParseAddr("203.0.113.9")
	target.Key.Backend.Addr = f.serverAddr
	if target.hasPath() {
		target.Key.Backend.Addr = f.path.Backend
	}
	testutil.Must(f.t, json.Unmarshal([]byte(checkJSON), &target.Check))

	// A short timeout shortens the cases that are expected to time out. An unexpected timeout is retried with a longer
	// one, because a busy machine can cause it.
	var state State
	for _, timeout := range []time.Duration{300 * time.Millisecond, 2 * time.Second, netlab.DefaultTimeout} {
		target.Check.Timeout = spec.Duration(timeout)
		state = f.checker.CheckOnce(f.t.Context(), []Target{target})[0]
		isPrintable := len(state.Reason) < 400 && !strings.ContainsAny(state.Reason, "\x1b\n")
		if state.Up == (expectedReason == "") && strings.Contains(state.Reason, expectedReason) && isPrintable {
			return
		}
		if timedOut := strings.Contains(state.Reason, target.Check.Timeout.String()); !timedOut {
			break
		}
	}
	f.t.Errorf("check %s: reason = %q, expected %q", checkJSON, state.Reason, expectedReason)
}

func (f probeFixture) expectUp(port int, checkJSON string) {
	f.t.Helper()
	f.expectReason(port, checkJSON, "")
}

func TestTCPAndPingProbes(t *testing.T) {
	runForEachTransport(t, func(_ *testing.T, f probeFixture) {
		_, port := f.listenTCP()
		f.expectUp(port, `"tcp"`)
		f.expectReason(closedPort, `"tcp"`, "connection refused at")
		f.expectUp(0, `"ping"`)
	})
}

func TestHTTPProbe(t *testing.T) {
	runForEachTransport(t, func(_ *testing.T, f probeFixture) {
		port := f.startHTTPServer()
		for _, test := range []struct{ settings, expectedReason string }{
			{`"body": "host 203.0.113.9:"`, ""},
			{`"path": "/?a=b", "host": "example.com", "body": "example.com, query a=b"`, ""},
			{`"body": "ready"`, `query \x1b", does not contain "ready"`},
			{`"path": "/missing"`, "HTTP status 404 for /missing, expected 200-399"},
			{`"path": "/missing", "status": "200,404"`, ""},
			{`"path": "/redirect"`, ""},
			{`"path": "/redirect", "status": "200"`, "HTTP status 302"},
			{`"path": "/early-hints", "status": "200"`, ""},
			{`"path": "/large", "body": "before-limit"`, ""},
			{`"path": "/large", "body": "after-limit"`, `does not contain "after-limit"`},
			{`"path": "/hang"`, "connected, but no HTTP response within"},
		} {
			f.expectReason(port, `{"type": "http", `+test.settings+`}`, test.expectedReason)
		}
		sshPort := f.startFixedResponseServer("SSH-2.0-" + strings.Repeat("x", 1000) + "\r\n")
		f.expectReason(sshPort, `"http"`, "invalid HTTP response")
		f.expectReason(f.startFixedResponseServer(""), `"http"`, "closed by peer")
	})
}

func TestHTTPSProbe(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, f probeFixture) {
		server, port := f.startHTTPSServer()
		caFile := mustWriteCAFile(t, server)
		caSettings := `"type": "https", "ca_file": "` + caFile + `"`
		f.expectUp(port, `{`+caSettings+`, "host": "example.com:8443", "body": "example.com:8443"}`)
		f.expectReason(port, `{`+caSettings+`}`, "certificate is not valid for 203.0.113.9:")
		f.expectReason(port, `{"type": "https", "host": "example.com"}`, "unknown authority")
		f.expectUp(port, `{"type": "https", "insecure": true}`)
		f.expectReason(port, `"http"`, "HTTP status 400")
		f.expectReason(f.startHTTPServer(), `"https"`, "invalid TLS handshake")

		testutil.Must(t, os.WriteFile(caFile, []byte("not PEM"), 0o600))
		f.expectReason(port, `{`+caSettings+`}`, "contains no certificate")
		testutil.Must(t, os.Remove(caFile))
		f.expectReason(port, `{`+caSettings+`}`, "no such file")
	})
}

func TestGRPCProbe(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, f probeFixture) {
		port := f.startGRPCServer(newGRPCHealthServer())
		for service, expectedReason := range map[string]string{
			"":            "",
			"serving":     "",
			"not-serving": "NOT_SERVING",
			"unknown":     "UNKNOWN",
			"missing":     `service "missing" is unknown`,
		} {
			f.expectReason(port, `{"type": "grpc", "service": "`+service+`"}`, expectedReason)
		}
		f.expectReason(f.startGRPCServer(grpc.NewServer()), `"grpc"`, "no gRPC health service")
		_, unresponsivePort := f.listenTCP()
		f.expectReason(unresponsivePort, `"grpc"`, "connected, but no gRPC response")

		httpsServer, _ := f.startHTTPSServer()
		serverCredentials := credentials.NewTLS(&tls.Config{Certificates: httpsServer.TLS.Certificates})
		tlsPort := f.startGRPCServer(newGRPCHealthServer(grpc.Creds(serverCredentials)))
		const tlsSettings = `"type": "grpc", "tls": true, "host": "example.com"`
		f.expectUp(tlsPort, `{`+tlsSettings+`, "ca_file": "`+mustWriteCAFile(t, httpsServer)+`"}`)
		f.expectReason(tlsPort, `{`+tlsSettings+`}`, "unknown authority")
		f.expectReason(tlsPort, `"grpc"`, "verify that the check type matches")
	})
}

// answerDNSQuery answers NOERROR for the root's NS record and for the AAAA record of example.com. It refuses all
// other queries.
func answerDNSQuery(query []byte) []byte {
	var message dnsmessage.Message
	if message.Unpack(query) != nil {
		return nil
	}
	message.Response = true
	switch question := message.Questions[0]; {
	case question.Name.String() == "." && question.Type == dnsmessage.TypeNS:
	case question.Name.String() == "example.com." && question.Type == dnsmessage.TypeAAAA:
	default:
		message.RCode = dnsmessage.RCodeRefused
	}
	response, _ := message.Pack() // A nil response makes the probe time out, which fails the test.
	return response
}

func TestDNSProbe(t *testing.T) {
	runForEachTransport(t, func(_ *testing.T, f probeFixture) {
		port := f.startUDPServer(answerDNSQuery)
		f.expectUp(port, `"dns"`)
		f.expectUp(port, `{"type": "dns", "query": "example.com", "record": "aaaa"}`)
		f.expectReason(port, `{"type": "dns", "query": "example.com.", "record": "a"}`, "DNS response code REFUSED")
		echoPort := f.startUDPServer(func(query []byte) []byte { return query })
		f.expectReason(echoPort, `"dns"`, "is not a response to the DNS query")
		f.expectReason(closedPort, `"dns"`, "connection refused")
	})
}

func TestEveryConfigurableDNSRecordTypeIsMapped(t *testing.T) {
	for _, record := range spec.RecordTypes {
		if actual := dnsRecordTypes[record].String(); !strings.EqualFold(actual, "Type"+record) {
			t.Errorf("record %q maps to %s", record, actual)
		}
	}
}

func TestUDPProbe(t *testing.T) {
	runForEachTransport(t, func(_ *testing.T, f probeFixture) {
		port := f.startUDPServer(func(request []byte) []byte { return append([]byte("got "), request...) })
		f.expectUp(port, `{"type": "udp", "send": "hi"}`)
		f.expectUp(port, `{"type": "udp", "send": "hex:00ff", "expect": "hex:2000ff"}`)
		f.expectReason(port, `{"type": "udp", "send": "hi", "expect": "pong"}`,
			`reply "got hi" does not contain "pong"`)

		unresponsivePort := f.startUDPServer(func([]byte) []byte { return nil })
		f.expectReason(unresponsivePort, `{"type": "udp", "send": "hi"}`, "although the host replies to pings")

		const droppedRequestCount = 3
		requestCount := 0
		lossyPort := f.startUDPServer(func(request []byte) []byte {
			requestCount++
			if requestCount <= droppedRequestCount {
				return nil
			}
			return request
		})
		f.expectUp(lossyPort, `{"type": "udp", "send": "retransmitted"}`)
	})
}

func TestDiagnosticProbesFindCauseOfTimeout(t *testing.T) {
	f := newProbeFixture(t, probetest.NewPath(netlab.IPv4), netlab.VIP[netlab.IPv4])
	f.backend.SetImpairment(func(packet []byte, _ bool) []time.Duration {
		const ipv4ProtocolOffset = 9
		if packet[ipv4ProtocolOffset] == syscall.IPPROTO_ICMP {
			return probetest.DeliverOnce
		}
		return nil
	})
	f.expectReason(netlab.Port, `"tcp"`, "a firewall drops the port, or the server's backlog is full")

	f.backend.SetImpairment(probetest.DropAll)
	f.expectReason(netlab.Port, `"tcp"`, "the host replies at 127.0.0.1 but not at the VIP 203.0.113.1: "+
		"add the VIP there ('ip address add 203.0.113.1/32 dev lo')")
	f.path.Mode = spec.GUE
	f.expectReason(netlab.Port, `"tcp"`, "it does not decapsulate gue; run a decapsulator")
	f.path.Backend = netip.IPv6Loopback()
	f.expectReason(netlab.Port, `"tcp"`, "dev lo') and run a decapsulator")
	f.path.Backend = netip.MustParseAddr("192.0.2.7") // The test's network namespace has no route to it.
	f.expectReason(netlab.Port, `"tcp"`, "the host is unreachable at 192.0.2.7")
}
