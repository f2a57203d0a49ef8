package netlab

import (
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"strconv"
)

// Serve starts a TCP and a UDP server on address, which run until the host is closed. The UDP server replies with the
// node's name, a newline and the datagram. The TCP server speaks HTTP:
//
//	GET  /               the node's name and a newline
//	POST /echo           the request's body
//	POST /upload         the body's length and CRC-32
//	GET  /download/SIZE  SIZE bytes
func (n *Node) Serve(address netip.AddrPort) error {
	listener, err := n.Listen(address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: NewHandler(n.Name)}
	n.onClose(server.Close)
	go server.Serve(listener) //nolint:errcheck // It returns only when the server is closed.

	socket, err := n.ListenUDP(address)
	if err != nil {
		return err
	}
	n.onClose(socket.Close)
	go n.serveUDP(socket)
	return nil
}

// NewHandler returns the HTTP handler of [Node.Serve] for a node with the given name. It ignores failed writes,
// because the client detects and reports them.
func NewHandler(name string) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, name)
	})
	mux.HandleFunc("POST /echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	mux.HandleFunc("POST /upload", func(w http.ResponseWriter, r *http.Request) {
		digest, _ := computeDigest(r.Body)
		fmt.Fprint(w, digest)
	})
	mux.HandleFunc("GET /download/{size}", func(w http.ResponseWriter, r *http.Request) {
		size, err := strconv.ParseInt(r.PathValue("size"), 10, 64)
		if err != nil {
			http.Error(w, "the size must be a number of bytes", http.StatusBadRequest)
			return
		}
		_, _ = io.Copy(w, newPayload(size))
	})
	return mux
}

func (n *Node) serveUDP(socket net.PacketConn) {
	headerSize := len(n.Name) + 1
	reply := append([]byte(n.Name+"\n"), make([]byte, maxDatagramSize)...)
	for {
		size, client, err := socket.ReadFrom(reply[headerSize:])
		if err != nil {
			return
		}
		_, _ = socket.WriteTo(reply[:headerSize+size], client)
	}
}

const maxDatagramSize = 1 << 16

// newPayload returns size pseudo-random bytes, which are the same on every call.
func newPayload(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

// computeDigest returns the length and checksum of r's content, as text.
func computeDigest(r io.Reader) (string, error) {
	sum := crc32.NewIEEE()
	size, err := io.Copy(sum, r)
	return fmt.Sprintf("%d bytes with CRC-32 %08x", size, sum.Sum32()), err
}
