package netlab

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"time"
)

// A Conn is one TCP connection to a server started by [Node.Serve]. It never reconnects, and sends nothing between
// calls, so a successful request proves that the original connection is still established.
type Conn struct {
	// Backend is the name of the node that answered the first request.
	Backend string

	tcp    *net.TCPConn
	reader *bufio.Reader
}

// Connect opens a connection to address and requests the name of the backend that accepted it.
func (h *Host) Connect(address netip.AddrPort) (*Conn, error) {
	tcp, err := h.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	conn := &Conn{tcp: tcp.(*net.TCPConn), reader: bufio.NewReader(timeoutConn{tcp})}
	conn.Backend, err = conn.queryBackendName()
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// CheckBackend makes one request, and fails unless c.Backend answers it.
func (c *Conn) CheckBackend() error {
	name, err := c.queryBackendName()
	if err == nil && name != c.Backend {
		return fmt.Errorf("%s answered on a connection to %s", name, c.Backend)
	}
	return err
}

func (c *Conn) queryBackendName() (string, error) {
	name, err := c.roundTrip(http.MethodGet, "/", nil)
	return strings.TrimSpace(string(name)), err
}

// Echo sends data and returns the server's copy of it.
func (c *Conn) Echo(data []byte) ([]byte, error) {
	return c.roundTrip(http.MethodPost, "/echo", bytes.NewReader(data))
}

// Upload sends size bytes, and fails unless they all arrive intact.
func (c *Conn) Upload(size int64) error {
	digest, err := c.roundTrip(http.MethodPost, "/upload", newPayload(size))
	if err != nil {
		return err
	}
	return verifyDigest(string(digest), size)
}

// Download fetches size bytes, and fails unless they all arrive intact. It copies them to progress, which can
// throttle the transfer by blocking.
func (c *Conn) Download(size int64, progress io.Writer) error {
	body, err := c.sendRequest(http.MethodGet, fmt.Sprint("/download/", size), nil)
	if err != nil {
		return err
	}
	defer body.Close()
	digest, err := computeDigest(io.TeeReader(body, progress))
	if err != nil {
		return err
	}
	return verifyDigest(digest, size)
}

// LocalAddr returns the client's address and port.
func (c *Conn) LocalAddr() netip.AddrPort { return c.tcp.LocalAddr().(*net.TCPAddr).AddrPort() }

// SyscallConn gives access to the socket's options.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return c.tcp.SyscallConn() }

// Close closes the connection with a FIN.
func (c *Conn) Close() error { return c.tcp.Close() }

// roundTrip sends an HTTP request and returns the whole response body.
func (c *Conn) roundTrip(method, path string, content io.Reader) ([]byte, error) {
	body, err := c.sendRequest(method, path, content)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

// sendRequest sends an HTTP request and returns the unread response body.
func (c *Conn) sendRequest(method, path string, content io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequest(method, "http://lab"+path, content)
	if err != nil {
		return nil, err
	}
	if err := request.Write(timeoutConn{c.tcp}); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.reader, request)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// verifyDigest fails unless actual is the digest of the test payload of the given size.
func verifyDigest(actual string, size int64) error {
	expected, _ := computeDigest(newPayload(size))
	if actual != expected {
		return fmt.Errorf("received %s, expected %s", actual, expected)
	}
	return nil
}

// A UDPFlow is a connected UDP socket to a server started by [Node.Serve].
type UDPFlow struct{ *net.UDPConn }

// OpenUDPFlow opens a socket to address without sending a datagram.
func (h *Host) OpenUDPFlow(address netip.AddrPort) (UDPFlow, error) {
	conn, err := h.Dial("udp", address)
	if err != nil {
		return UDPFlow{}, err
	}
	return UDPFlow{conn.(*net.UDPConn)}, nil
}

// RoundTrip sends data in one datagram, without retransmission, and returns the name of the node that echoes it.
func (f UDPFlow) RoundTrip(data []byte) (string, error) {
	if _, err := (timeoutConn{f}).Write(data); err != nil {
		return "", err
	}
	return f.ReadEcho(data)
}

// ReadEcho reads one reply, fails unless it echoes data, and returns the name of the node that sent it.
func (f UDPFlow) ReadEcho(data []byte) (string, error) {
	const maxNameLength = 64
	reply := make([]byte, maxNameLength+len(data))
	size, err := timeoutConn{f}.Read(reply)
	if err != nil {
		return "", err
	}
	name, echo, _ := bytes.Cut(reply[:size], []byte("\n"))
	if !bytes.Equal(echo, data) {
		return "", fmt.Errorf("%s echoed %.40q (%d bytes), expected %.40q (%d bytes)",
			name, echo, len(echo), data, len(data))
	}
	return string(name), nil
}

// A timeoutConn fails any read or write that makes no progress for [DefaultTimeout].
type timeoutConn struct{ conn net.Conn }

func (c timeoutConn) Read(buffer []byte) (int, error) {
	return c.transferWithTimeout(c.conn.Read, buffer)
}

func (c timeoutConn) Write(buffer []byte) (int, error) {
	return c.transferWithTimeout(c.conn.Write, buffer)
}

func (c timeoutConn) transferWithTimeout(transfer func([]byte) (int, error), buffer []byte) (int, error) {
	if err := c.conn.SetDeadline(time.Now().Add(DefaultTimeout)); err != nil {
		return 0, err
	}
	return transfer(buffer)
}
