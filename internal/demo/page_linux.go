package demo

import (
	"context"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
)

const (
	connectionInterval       = 10 * time.Millisecond
	maxRequestsPerConnection = 8
)

// pageAddress is the daemon's --http address, in the balancer's namespace.
var pageAddress = netip.MustParseAddrPort("127.0.0.1:9100")

// serveStatusPage proxies listener, which is outside the demo's namespaces, to the first balancer's status page, and
// generates traffic for the page to show. Both stop when ctx ends.
func (d *Demo) serveStatusPage(ctx context.Context, listener net.Listener) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: pageAddress.String()})
	proxy.Transport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return d.network.Balancer.Dial("tcp", pageAddress)
	}}
	server := &http.Server{Handler: proxy, ReadHeaderTimeout: netlab.DefaultTimeout}
	context.AfterFunc(ctx, func() { server.Close() })
	go server.Serve(listener) //nolint:errcheck // It returns only when the demo ends.
	go d.generateTraffic(ctx)
}

// generateTraffic opens short connections until ctx ends. It ignores failures, since the user may be removing backends.
func (d *Demo) generateTraffic(ctx context.Context) {
	for range time.Tick(connectionInterval) {
		if ctx.Err() != nil {
			return
		}
		conn, err := d.network.Client.Connect(netlab.VIP.ServerAddr(netlab.IPv4))
		if err != nil {
			continue
		}
		for range rand.N(maxRequestsPerConnection) {
			if conn.CheckBackend() != nil {
				break
			}
		}
		conn.Close()
	}
}
