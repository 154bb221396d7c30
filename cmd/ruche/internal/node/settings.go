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
	// ClientAddr and PeerAddr are the host:port that the node advertises.
	ClientAddr, PeerAddr string
	// ClientListen and PeerListen are where it listens, if that differs.
	ClientListen, PeerListen string
}

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)
	validHost = regexp.MustCompile(`^[A-Za-z0-9._:-]*$`)
)

// folder checks the settings and returns the folder that they describe.
func (s Settings) folder() (*folder, error) {
	if !validName.MatchString(s.Name) {
		return nil, refuse.Invalid("%q is no valid node name; use up to 64 letters, digits and, after the first, . _ or -", s.Name)
	}
	f := &folder{dir: s.DataDir, record: record{
		Format: store.Format, Name: strings.ToLower(s.Name), URL: "https://" + s.ClientAddr, PeerAddr: s.PeerAddr,
		ClientListen: cmp.Or(s.ClientListen, s.ClientAddr), PeerListen: cmp.Or(s.PeerListen, s.PeerAddr),
	}}
	clientHost, err := advertisedHost("client", s.ClientAddr)
	if err != nil {
		return nil, err
	}
	if _, err := advertisedHost("peer", s.PeerAddr); err != nil {
		return nil, err
	}
	if s.ClientAddr == s.PeerAddr || f.ClientListen == f.PeerListen {
		return nil, refuse.Invalid("clients and peers cannot share %s; give each a port", f.ClientListen)
	}
	if wire.IsLoopback(clientHost) {
		f.URL = "http://" + s.ClientAddr
	}
	return f, f.checkListen()
}

func (f *folder) checkListen() error {
	host, err := hostOf("client listen", f.ClientListen)
	if err != nil {
		return err
	}
	if strings.HasPrefix(f.URL, "http://") && !wire.IsLoopback(host) {
		return refuse.Invalid("the node advertises %s, which is plain HTTP, so it cannot listen on %s; "+
			"listen on loopback, or advertise an address that others reach, which gets TLS", f.URL, f.ClientListen)
	}
	_, err = hostOf("peer listen", f.PeerListen)
	return err
}

func hostOf(role, addr string) (string, error) {
	host, port, err := net.SplitHostPort(addr)
	if number, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil || number == 0 || !validHost.MatchString(host) {
		return "", refuse.Invalid("the %s address %q is not host:port, such as 127.0.0.1:7420", role, addr)
	}
	return host, nil
}

func advertisedHost(role, addr string) (string, error) {
	host, err := hostOf(role, addr)
	if ip, _ := netip.ParseAddr(host); err == nil && (host == "" || ip.IsUnspecified()) {
		return "", refuse.Invalid("nobody can connect to the %s address %q; advertise this machine's name or address, "+
			"and give %[2]q as --%[1]s-listen", role, addr)
	}
	return host, err
}
