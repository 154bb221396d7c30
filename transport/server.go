// Package transport is a node's network: the client port, which speaks gRPC and
// JSON; the peer port, which carries Raft, forwarded calls and joins over mutual
// TLS; and the routing of each call to the coordinator.
//
// It bounds the time and the memory that callers use. It never decides a request's result: package fsm does.
package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/wire"
)

// clientWindowBytes is what a client can send on one HTTP/2 connection before the node reads it.
const clientWindowBytes = 256 << 10

// Config is what a node serves, and where.
type Config struct {
	Node  *cluster.Node
	Peers *Peers
	// Clients is the client port, and URL what the node advertises for it. An
	// https URL is served with Certificate, or else with one from the cluster's CA.
	Clients     net.Listener
	URL         string
	Certificate *pki.Supplied
	// TLSNames are further host names and addresses for the certificate from the cluster's CA.
	TLSNames []string
	Proxy    Proxy
	// Manifest, if set, serves the connections of nodes that offer the cluster secret, and closes them.
	Manifest func(*tls.Conn)
	Logger   hclog.Logger
	// Drain hands over the lead and finishes the calls in flight before Serve returns.
	Drain bool
	// CallerTimeout is how long a caller has to send a request, to read a reply, or to show a token on a stream.
	// The default is 30 seconds.
	CallerTimeout time.Duration
}

// Serve answers on both ports until ctx ends, the node stops or a port fails.
func Serve(ctx context.Context, config Config) error {
	clients, gauges, err := config.clientPort(func(hosts ...string) pki.Source {
		return config.Peers.keys.ServerCertificates(config.Node.CrossSigned, hosts...)
	})
	if err != nil {
		return err
	}
	// Calls go on after ctx, while the node drains.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	config.Peers.node.Store(config.Node)
	if config.Manifest != nil {
		config.Peers.manifest.Store(&config.Manifest)
	}
	r := newRouter(life, config)
	log := cmp.Or(config.Logger, hclog.NewNullLogger())
	failed := make(chan error, 2)
	for listener, handler := range map[net.Listener]http.Handler{
		clients:           r.clientRoutes(r.monitoringRoutes(gauges...)),
		config.Peers.http: r.peerRoutes(),
	} {
		server := newServer(r.withTimeouts(handler, listener == clients), r.callerTimeout, log)
		if listener == clients {
			server.HTTP2.MaxReceiveBufferPerConnection = clientWindowBytes
		}
		defer server.Close()
		go func() { failed <- server.Serve(listener) }()
	}
	select {
	case <-ctx.Done():
		if config.Drain {
			r.drain()
		}
	case <-config.Node.Done():
	case err := <-failed:
		if !errors.Is(err, net.ErrClosed) {
			return err
		}
	}
	return nil
}

// clientPort returns the listener with its TLS, and the gauge of a supplied certificate.
func (config Config) clientPort(issuer func(hosts ...string) pki.Source) (net.Listener, []prometheus.Collector, error) {
	advertised, err := url.Parse(config.URL)
	if err != nil {
		return nil, nil, err
	}
	clients := limitConnections(config.Clients, 6)
	if advertised.Scheme != "https" {
		if host, _, _ := net.SplitHostPort(clients.Addr().String()); !wire.IsLoopback(host) && !config.Proxy.EndsTLS {
			return nil, nil, fmt.Errorf("the node advertises %s, which is plain HTTP, and must not serve that on %s; "+
				"listen on loopback, or advertise an address that others reach, which gets TLS", config.URL, clients.Addr())
		}
		return clients, nil, nil
	}
	settings := &tls.Config{
		GetCertificate: issuer(append([]string{advertised.Hostname()}, config.TLSNames...)...),
		NextProtos:     []string{"h2", "http/1.1"},
	}
	var gauges []prometheus.Collector
	if supplied := config.Certificate; supplied != nil {
		settings.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return supplied.Current(), nil }
		gauges = append(gauges, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "ruche_certificate_expiry_timestamp_seconds", Help: "When the supplied certificate runs out.",
		}, func() float64 { return float64(supplied.Current().Leaf.NotAfter.Unix()) }))
	}
	return tls.NewListener(clients, settings), gauges, nil
}

func newServer(handler http.Handler, callerTimeout time.Duration, log hclog.Logger) *http.Server {
	protocols := &http.Protocols{}
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler:           handler,
		Protocols:         protocols,
		ReadHeaderTimeout: callerTimeout / 3,
		IdleTimeout:       4 * callerTimeout,
		MaxHeaderBytes:    64 << 10,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		// Waits hold streams open, and pings free those of a client that has vanished.
		HTTP2:    &http.HTTP2Config{MaxConcurrentStreams: 4096, SendPingTimeout: callerTimeout, WriteByteTimeout: callerTimeout},
		ErrorLog: log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
}
