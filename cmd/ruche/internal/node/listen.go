package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/ruchehq/ruche/internal/sleep"
)

const resolvePause = 500 * time.Millisecond

// loopbackName matches the names that mean loopback on every machine.
var loopbackName = regexp.MustCompile(`(?i)^((.+\.)?localhost|localhost[46]?(\.localdomain[46]?)?|ip6-(localhost|loopback))\.?$`)

// lookupFunc is the form of [net.Resolver.LookupNetIP].
type lookupFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// listenOnBoth opens the client port and the peer port. A node that starts from a manifest waits for its own name to lead
// to it, because an orchestrator often starts a node before it publishes that name.
func (f *folder) listenOnBoth(ctx context.Context, o ServeOptions) (clients, peers net.Listener, err error) {
	for warned := false; ; warned = true {
		clients, err = listen(ctx, "client", f.clientListen())
		if err == nil {
			peers, err = listen(ctx, "peer", f.peerListen())
			if err == nil {
				return clients, peers, nil
			}
			_ = clients.Close()
		}
		_, unresolved := errors.AsType[*net.DNSError](err)
		if o.SecretFile == "" || !unresolved && !errors.Is(err, syscall.EADDRNOTAVAIL) {
			return nil, nil, err
		}
		if !warned {
			o.Logger.Warn("waiting for this node's own address to lead here", "error", err)
		}
		if !sleep.For(ctx, resolvePause) {
			return nil, nil, ctx.Err()
		}
	}
}

func listen(ctx context.Context, role, addr string) (net.Listener, error) {
	listener, err := net.Listen("tcp", reachable(ctx, net.DefaultResolver.LookupNetIP, addr))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("the %s port %s is in use (%w); stop the program that has it, or give another as --%[1]s-addr",
			role, addr, syscall.EADDRINUSE)
	case err != nil:
		return nil, fmt.Errorf("cannot listen for %ss: %w; if this machine's address has changed, give the new one as "+
			"--%[1]s-addr; if the address only leads here, give --%[1]s-listen", role, err)
	}
	return listener, nil
}

// reachable returns where to listen so that other machines get through at addr. Debian maps a machine's own name
// to 127.0.1.1, and other systems to 127.0.0.1. That hides which interface the others mean by it, so all are used.
func reachable(ctx context.Context, lookup lookupFunc, addr string) string {
	host, port, _ := net.SplitHostPort(addr)
	_, err := netip.ParseAddr(host)
	isIP := err == nil
	if isIP || host == "" || loopbackName.MatchString(host) {
		return addr
	}
	// If this fails, listening fails too, and says why.
	found, _ := lookup(ctx, "ip", host)
	if slices.ContainsFunc(found, netip.Addr.IsLoopback) {
		return net.JoinHostPort("", port)
	}
	return addr
}

// checkPortsFree fails only for a port that is in use, since a folder may be made on one machine for another.
func (f *folder) checkPortsFree(ctx context.Context) error {
	for _, port := range [][2]string{{"client", f.clientListen()}, {"peer", f.peerListen()}} {
		if listener, err := listen(ctx, port[0], port[1]); err == nil {
			_ = listener.Close()
		} else if errors.Is(err, syscall.EADDRINUSE) {
			return err
		}
	}
	return nil
}
