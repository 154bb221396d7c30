// Package transport is a node's network: the client port, which speaks gRPC and
// JSON; the peer port, which carries Raft, forwarded calls and joins over mutual
// TLS; and the routing of each call to the coordinator.
//
// It decides nothing about a request but where it goes. It is exported for
// Ruche's own commands; programs use package client.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/wire"
)

// Config is what a node serves, and where.
type Config struct {
	Node  *cluster.Node
	Peers *Peers
	// Clients is the client port, and URL what the node advertises for it. An
	// https URL is served with a certificate from the cluster's CA.
	Clients net.Listener
	URL     string
	Logger  hclog.Logger
}

// Serve answers on both ports until ctx ends, the node stops or a port fails.
func Serve(ctx context.Context, config Config) error {
	advertised, err := url.Parse(config.URL)
	if err != nil {
		return err
	}
	clients := config.Clients
	if advertised.Scheme == "https" {
		clients = tls.NewListener(clients, &tls.Config{
			GetCertificate: config.Peers.ca.ServerCertificates(advertised.Hostname()),
			NextProtos:     []string{"h2", "http/1.1"},
		})
	} else if host, _, _ := net.SplitHostPort(clients.Addr().String()); !wire.IsLoopback(host) {
		return fmt.Errorf("the node advertises %s, which is plain HTTP, and must not serve that on %s; "+
			"listen on loopback, or advertise an address that others reach, which gets TLS", config.URL, clients.Addr())
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := newRouter(ctx, config.Node, config.Peers)
	failed := make(chan error, 2)
	for listener, handler := range map[net.Listener]http.Handler{
		clients:           r.clientRoutes(),
		config.Peers.http: r.peerRoutes(),
	} {
		server := newServer(handler, config.Logger)
		defer server.Close()
		go func() { failed <- server.Serve(listener) }()
	}
	select {
	case <-ctx.Done():
	case <-config.Node.Done():
	case err := <-failed:
		if !errors.Is(err, net.ErrClosed) {
			return err
		}
	}
	return nil
}

func newServer(handler http.Handler, log hclog.Logger) *http.Server {
	if log == nil {
		log = hclog.NewNullLogger()
	}
	protocols := &http.Protocols{}
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler:           handler,
		Protocols:         protocols,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		// Waits hold streams open, and pings free those of a client that has vanished.
		HTTP2:    &http.HTTP2Config{MaxConcurrentStreams: 4096, SendPingTimeout: 30 * time.Second},
		ErrorLog: log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
}
