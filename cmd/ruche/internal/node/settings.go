package node

import (
	"cmp"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// Settings describe a new node. They are kept in its data folder.
type Settings struct {
	DataDir, Name string
	Addresses
}

// Addresses say where a node is.
type Addresses struct {
	// ClientAddr and PeerAddr are the host:port that the node advertises.
	ClientAddr, PeerAddr string
	// ClientListen and PeerListen are where it listens, if that differs.
	ClientListen, PeerListen string
}

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)
	validHost = regexp.MustCompile(`^[A-Za-z0-9._:-]*$`)
	// validTLSName allows a wildcard as the first label.
	validTLSName = regexp.MustCompile(`^(\*\.)?[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)
)

// folder checks the settings and returns the folder that they describe.
func (s Settings) folder() (*folder, error) {
	if !validName.MatchString(s.Name) {
		return nil, refuse.Invalid("%q is no valid node name; use up to 64 letters, digits and, after the first, . _ or -", s.Name)
	}
	f := &folder{dir: s.DataDir, metadata: metadata{Format: store.Format, Name: strings.ToLower(s.Name)}}
	return f, f.setAddresses(s.Addresses)
}

// setAddresses replaces the addresses that are given, and validates them all.
func (f *folder) setAddresses(a Addresses) error {
	f.ClientAddr, f.ClientListen = cmp.Or(a.ClientAddr, f.ClientAddr), cmp.Or(a.ClientListen, f.ClientListen)
	f.PeerAddr, f.PeerListen = cmp.Or(a.PeerAddr, f.PeerAddr), cmp.Or(a.PeerListen, f.PeerListen)
	if err := cmp.Or(checkAdvertised("client", f.ClientAddr), checkAdvertised("peer", f.PeerAddr)); err != nil {
		return err
	}
	if f.ClientAddr == f.PeerAddr || f.clientListen() == f.peerListen() {
		return refuse.Invalid("clients and peers cannot share %s; give each a port", f.clientListen())
	}
	host, err := hostOf("client listen", f.clientListen())
	if err != nil {
		return err
	}
	if strings.HasPrefix(f.url(), "http://") && !wire.IsLoopback(host) && !f.proxyEndsTLS {
		return refuse.Invalid("the node advertises %s, which is plain HTTP, so it cannot listen on %s; "+
			"listen on loopback, or advertise an address that others reach, which gets TLS", f.url(), f.ClientListen)
	}
	_, err = hostOf("peer listen", f.peerListen())
	return err
}

func hostOf(role, addr string) (string, error) {
	host, port, err := net.SplitHostPort(addr)
	if number, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil || number == 0 || !validHost.MatchString(host) {
		return "", refuse.Invalid("the %s address %q is not host:port, such as 127.0.0.1:7420", role, addr)
	}
	return host, nil
}

func checkAdvertised(role, addr string) error {
	host, err := hostOf(role, addr)
	if ip, _ := netip.ParseAddr(host); err == nil && (host == "" || ip.IsUnspecified()) {
		return refuse.Invalid("nobody can connect to the %s address %q; advertise this machine's name or address, "+
			"and give %[2]q as --%[1]s-listen", role, addr)
	}
	return err
}

func (f *folder) checkTLSNames(names []string) error {
	for _, name := range names {
		switch {
		case net.ParseIP(name) == nil && !validTLSName.MatchString(name):
			return refuse.Invalid("--tls-names has %q, which is no host name or IP address; give it in ASCII, with no scheme or port", name)
		case f.certificate != nil:
			return refuse.Invalid("--tls-names is for the cluster's own certificate; with --tls-cert, put the names in that one")
		case strings.HasPrefix(f.url(), "http://"):
			return refuse.Invalid("--tls-names has no effect, since the node advertises %s, which is plain HTTP; "+
				"advertise an address that others reach, which gets TLS", f.url())
		}
	}
	return nil
}
