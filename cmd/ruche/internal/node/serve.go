package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/transport"
)

// ServeOptions say which node to run.
type ServeOptions struct {
	DataDir string
	// ClientListen and PeerListen replace those kept in the folder.
	ClientListen, PeerListen string
	Logger                   hclog.Logger
	// Ready, if set, is called once the node is listening.
	Ready func()
}

// Serve runs a node until ctx ends, when it returns nil, or until the node fails.
func Serve(ctx context.Context, o ServeOptions) error {
	f, err := load(o.DataDir)
	if err != nil {
		return err
	}
	f.ClientListen, f.PeerListen = cmp.Or(o.ClientListen, f.ClientListen), cmp.Or(o.PeerListen, f.PeerListen)
	if err := f.checkListen(); err != nil {
		return err
	}
	// A node that is already running holds the ports too, and the folder is the better thing to report.
	if err := cluster.CheckFree(f.dir); err != nil {
		return err
	}
	clients, err := listen("client", f.ClientListen)
	if err != nil {
		return err
	}
	defer clients.Close()
	socket, err := listen("peer", f.PeerListen)
	if err != nil {
		return err
	}
	defer socket.Close()
	peers, err := transport.NewPeers(socket, f.PeerAddr, f.ca, f.key)
	if err != nil {
		return err
	}
	running, err := cluster.Open(cluster.Config{Dir: f.dir, ID: f.ID, Stream: peers, Logger: o.Logger})
	if err != nil {
		return err
	}
	if o.Logger != nil {
		o.Logger.Info("serving", "node", f.Name, "cluster", f.ClusterID, "clients", f.URL, "peers", f.PeerAddr)
	}
	if o.Ready != nil {
		o.Ready()
	}
	err = transport.Serve(ctx, transport.Config{Node: running, Peers: peers, Clients: clients, URL: f.URL, Logger: o.Logger})
	return errors.Join(err, running.Close())
}

func listen(role, addr string) (net.Listener, error) {
	listener, err := net.Listen("tcp", addr)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("the %s port %s is in use (%w); stop the program that has it, or give the node another port",
			role, addr, syscall.EADDRINUSE)
	case err != nil:
		return nil, fmt.Errorf("cannot listen for %ss: %w; if the address is not this machine's own, give --%[1]s-listen", role, err)
	}
	return listener, nil
}

// checkPortsFree lets other failures pass, since a folder may be made on one machine for another.
func (f *folder) checkPortsFree() error {
	for _, port := range [][2]string{{"client", f.ClientListen}, {"peer", f.PeerListen}} {
		if listener, err := listen(port[0], port[1]); err == nil {
			_ = listener.Close()
		} else if errors.Is(err, syscall.EADDRINUSE) {
			return err
		}
	}
	return nil
}
