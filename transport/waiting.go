package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/clustersecret"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
)

// Waiting is a node that has the cluster secret and is in no cluster.
type Waiting struct {
	// Socket is the peer port, on which the node is known by Key.
	Socket net.Listener
	Key    pki.Key
	// CA issues the client port's certificate, unless one is supplied.
	CA *pki.CA
	// Cause says what the node is waiting for. Anyone who reaches the client port can read it.
	Cause error
}

// ServeWaiting serves the probes and config.Manifest until ctx ends, and refuses every call so that clients try another node.
// The config has no node and no peers. It closes both ports.
func ServeWaiting(ctx context.Context, config Config, waiting Waiting) error {
	defer config.Clients.Close()
	defer waiting.Socket.Close()
	clients, _, err := config.clientPort(waiting.CA.ServerCertificates)
	if err != nil {
		return err
	}
	peerTLS, err := clustersecret.TLSConfig(waiting.Key)
	if err != nil {
		return err
	}
	go acceptEach(limitConnections(waiting.Socket, 1), func(conn net.Conn) { config.Manifest(tls.Server(conn, peerTLS)) })

	routes := http.NewServeMux()
	routes.Handle("/livez", probe(func() error { return nil }))
	routes.Handle("/readyz", probe(func() error { return waiting.Cause }))
	routes.HandleFunc("/", func(w http.ResponseWriter, req *http.Request) {
		// Behind a load balancer, only a new connection can lead to another node.
		w.Header().Set("Connection", "close")
		// This fails only if the caller has gone.
		_ = errorWriter.Write(w, req, rpcerror.Wrap(refuse.With(api.ReasonNoCoordinator, "%v; try another node", waiting.Cause)))
	})
	server := newServer(routes, defaultCallerTimeout, config.Logger)
	server.ReadTimeout, server.WriteTimeout = defaultCallerTimeout, defaultCallerTimeout
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(clients); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
