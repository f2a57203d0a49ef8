package health

import (
	"bufio"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	grpchealth "google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lbctl/lbctl/internal/testutil"
)

// listenTCP opens a listener on a free port of f.serverAddr. Nothing accepts its connections yet.
func (f probeFixture) listenTCP() (listener net.Listener, port int) {
	address := netip.AddrPortFrom(f.serverAddr, 0)
	var err error
	if f.path.VIP.IsValid() {
		listener, err = f.backend.Listen(address)
	} else {
		listener, err = net.Listen("tcp", address.String())
	}
	testutil.Must(f.t, err)
	f.t.Cleanup(func() { listener.Close() })
	return listener, listener.Addr().(*net.TCPAddr).Port
}

// startUDPServer starts a server that replies to each request with the result of handle, unless that is nil.
func (f probeFixture) startUDPServer(handle func(request []byte) []byte) (port int) {
	address := netip.AddrPortFrom(f.serverAddr, 0)
	var conn net.PacketConn
	var err error
	if f.path.VIP.IsValid() {
		conn, err = f.backend.ListenUDP(address)
	} else {
		conn, err = net.ListenPacket("udp", address.String())
	}
	testutil.Must(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	go func() {
		buffer := make([]byte, 2000)
		for {
			size, client, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			if reply := handle(buffer[:size]); reply != nil {
				_, _ = conn.WriteTo(reply, client)
			}
		}
	}()
	return conn.LocalAddr().(*net.UDPAddr).Port
}

// startFixedResponseServer starts a TCP server that reads one line, sends response and closes the connection.
func (f probeFixture) startFixedResponseServer(response string) (port int) {
	listener, port := f.listenTCP()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = bufio.NewReader(conn).ReadString('\n')
			fmt.Fprint(conn, response)
			conn.Close()
		}
	}()
	return port
}

func (f probeFixture) startHTTPServer() (port int) {
	server, port := f.newUnstartedHTTPServer()
	server.Start()
	return port
}

// startHTTPSServer starts a server with the self-signed certificate of package httptest, which is for example.com.
func (f probeFixture) startHTTPSServer() (server *httptest.Server, port int) {
	server, port = f.newUnstartedHTTPServer()
	server.StartTLS()
	return server, port
}

func (f probeFixture) newUnstartedHTTPServer() (server *httptest.Server, port int) {
	listener, port := f.listenTCP()
	server = &httptest.Server{
		Listener: listener,
		Config:   &http.Server{Handler: http.HandlerFunc(handleTestRequest), ErrorLog: log.New(io.Discard, "", 0)},
	}
	f.t.Cleanup(server.Close)
	return server, port
}

func handleTestRequest(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/":
		// The escape character must never appear unquoted in a failure reason.
		fmt.Fprintf(w, "host %s, query %s\x1b", r.Host, r.URL.RawQuery)
	case "/redirect":
		http.Redirect(w, r, "/missing", http.StatusFound)
	case "/early-hints":
		w.WriteHeader(http.StatusEarlyHints)
	case "/large":
		padding := strings.Repeat(".", maxBodySize-len("before-limit"))
		fmt.Fprint(w, padding, "before-limit", "after-limit", strings.Repeat(".", 1<<20))
	case "/hang":
		<-r.Context().Done()
	default:
		http.NotFound(w, r)
	}
}

// mustWriteCAFile stores the certificate of server with a byte order mark and CRLF line endings, as a Windows
// editor would, and returns the file's path.
func mustWriteCAFile(t *testing.T, server *httptest.Server) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ca.pem")
	encoded := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	content := "\ufeff" + strings.ReplaceAll(string(encoded), "\n", "\r\n")
	testutil.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// newGRPCHealthServer returns a gRPC server with one service in each health status, named after that status.
func newGRPCHealthServer(options ...grpc.ServerOption) *grpc.Server {
	healthService := grpchealth.NewServer()
	healthService.SetServingStatus("serving", grpc_health_v1.HealthCheckResponse_SERVING)
	healthService.SetServingStatus("not-serving", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	healthService.SetServingStatus("unknown", grpc_health_v1.HealthCheckResponse_UNKNOWN)
	server := grpc.NewServer(options...)
	grpc_health_v1.RegisterHealthServer(server, healthService)
	return server
}

func (f probeFixture) startGRPCServer(server *grpc.Server) (port int) {
	listener, port := f.listenTCP()
	go func() { _ = server.Serve(listener) }()
	f.t.Cleanup(server.Stop)
	return port
}
