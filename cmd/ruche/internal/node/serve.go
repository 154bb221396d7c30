package node

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/build"
	"github.com/ruchehq/ruche/internal/disk"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/transport"
)

// The defaults for a node that is given none.
const (
	DefaultMinFree     = 256 << 20
	DefaultVerifyEvery = 10 * time.Minute
)

// ServeOptions say which node to run.
type ServeOptions struct {
	DataDir string
	// Name, if set, must be that of the folder's node.
	Name string
	// Addresses replace those kept in the folder. If an advertised one changes, the node has moved, and all are kept.
	Addresses
	// Seeds are peer addresses at which to look for the others: if they have moved too, or as the manifest's list of nodes.
	Seeds []string
	Manifest
	// CertFile and KeyFile, if set, are for the client port.
	CertFile, KeyFile string
	// TLSNames are further names for the cluster's own certificate.
	TLSNames []string
	Proxy    transport.Proxy
	// MinFree and VerifyEvery turn their checks off at 0.
	MinFree     uint64
	VerifyEvery time.Duration
	// SnapshotAfter is the least growth of the log between snapshots; 0 takes the default.
	SnapshotAfter uint64
	// Drain hands over the lead, and finishes the calls in flight, before the node stops.
	Drain  bool
	Logger hclog.Logger
	// Ready, if set, is called once the node is listening.
	Ready func()
}

// Serve runs a node until ctx ends, when it returns nil, or until the node fails.
func Serve(ctx context.Context, o ServeOptions) error {
	if o.Manifest != (Manifest{}) {
		return serveFromManifest(ctx, o)
	}
	f, err := load(o.DataDir)
	if err != nil {
		return err
	}
	return f.serve(ctx, o, nil)
}

// serve runs the node in a complete folder. m is nil unless it is started from a manifest.
func (f *folder) serve(ctx context.Context, o ServeOptions, m *manifestNode) error {
	kept := f.metadata
	if err := f.configure(o); err != nil {
		return err
	}
	// Check the folder before the ports: a running node holds both, and the folder's error is clearer.
	if err := cluster.CheckFree(f.dir); err != nil {
		return err
	}
	// A restore that was killed at its very end leaves this behind.
	if err := os.RemoveAll(filepath.Join(f.dir, restoreFolder)); err != nil {
		return err
	}
	clients, socket, err := f.listenOnBoth(ctx, o)
	if err != nil {
		return err
	}
	defer clients.Close()
	defer socket.Close()
	if f.ClientAddr != kept.ClientAddr || f.PeerAddr != kept.PeerAddr {
		if err := f.saveMove(); err != nil {
			return fmt.Errorf("cannot record the new addresses: %w", err)
		}
	}
	peers, err := transport.NewPeers(socket, f.PeerAddr, f.keys, f.key)
	if err != nil {
		return err
	}
	defer peers.Close()
	tuneGC()
	limitMemory(o.Logger)
	running, err := cluster.Open(cluster.Config{
		Dir: f.dir, Self: f.member(), Network: peers, Seeds: append(strings.Fields(f.Seeds), o.Seeds...), Logger: o.Logger,
		MinFreeBytes: o.MinFree, VerifyEvery: o.VerifyEvery, SnapshotBytes: int64(min(o.SnapshotAfter, math.MaxInt64)),
		Memory: processMemory{},
	})
	if err != nil {
		return err
	}
	o.Logger.Info("serving", "node", f.Name, "cluster", f.ClusterID, "clients", f.url(), "peers", f.PeerAddr,
		"listening", fmt.Sprint(clients.Addr(), " ", socket.Addr()), "version", build.Version())
	if o.Ready != nil {
		o.Ready()
	}
	config := f.clientConfig(o, clients)
	config.Node, config.Peers, config.Drain = running, peers, o.Drain
	if m != nil {
		config.Manifest = m.attend(ctx, f, running)
	}
	err = transport.Serve(ctx, config)
	err = errors.Join(err, running.Close())
	if err == nil {
		o.Logger.Info("stopped", "node", f.Name)
	}
	return err
}

// clientConfig says how the client port is served, whether the node runs or waits for its cluster.
func (f *folder) clientConfig(o ServeOptions, clients net.Listener) transport.Config {
	return transport.Config{Clients: clients, URL: f.url(), Certificate: f.certificate, TLSNames: o.TLSNames, Proxy: o.Proxy, Logger: o.Logger}
}

func (f *folder) configure(o ServeOptions) (err error) {
	if o.Name != "" && !strings.EqualFold(o.Name, f.Name) {
		return refuse.Invalid("the settings are for node %s, and %s holds node %s; give each its own", o.Name, f.dir, f.Name)
	}
	for _, seed := range o.Seeds {
		if _, err := hostOf("peer", seed); err != nil {
			return err
		}
	}
	if (o.CertFile == "") != (o.KeyFile == "") {
		return refuse.Invalid("--tls-cert and --tls-key go together; give both, or neither")
	}
	if err := o.checkProxy(); err != nil {
		return err
	}
	f.proxyEndsTLS = o.Proxy.EndsTLS
	if o.CertFile != "" {
		f.certificate, err = pki.Supply(o.CertFile, o.KeyFile, func(err error) {
			if err != nil {
				o.Logger.Warn("the certificate's files have changed, and the last good pair stays in use", "error", err)
			} else {
				o.Logger.Info("serving a new certificate", "file", o.CertFile)
			}
		})
		if err != nil {
			return refuse.Invalid("%v", err)
		}
	}
	if err := f.setAddresses(o.Addresses); err != nil {
		return err
	}
	if err := f.checkTLSNames(o.TLSNames); err != nil || f.certificate == nil {
		return err
	}
	// Clients may come by a load balancer's name, so this is no error.
	if host, _, _ := net.SplitHostPort(f.ClientAddr); f.certificate.Current().Leaf.VerifyHostname(host) != nil {
		o.Logger.Warn("the certificate is not for the address that this node advertises, so clients will refuse it there", "host", host)
	}
	return nil
}

func (f *folder) saveMove() error {
	data, err := f.encode()
	if err != nil {
		return err
	}
	return disk.WriteFile(filepath.Join(f.dir, metadataFile), data)
}
