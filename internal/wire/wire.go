// Package wire holds what both ends of a connection must agree on: routes, size limits, and the forms of
// names, addresses and tokens. It does no I/O. The state machine uses it, so its results must not change.
package wire

import (
	"net"
	"net/netip"
	"net/url"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// MaxRequestBytes bounds one request.
	MaxRequestBytes = 4 << 20
	// MaxReplyBytes is far above any reply; it only guards a client against a broken server.
	MaxReplyBytes = 256 << 20
	// DefaultURL is where a client looks if it is told nothing.
	DefaultURL = "http://127.0.0.1:7420"
	// DefaultSwarm is the one that a request means if it names none.
	DefaultSwarm = "default"
	// DefaultBodyBytes is a new cluster's limit on a body or a value.
	DefaultBodyBytes = 1 << 20
	// MaxBodyBytes is the highest that this limit can be set.
	MaxBodyBytes = MaxRequestBytes / 2
)

// The routes that are called or served outside the operation table.
const (
	DescribePath  = "/ruche.v1.CoordinatorService/Describe"
	PipelinePath  = "/ruche.v1.CoordinatorService/Pipeline"
	WatchPath     = "/ruche.v1.CoordinatorService/Watch"
	BackupPath    = "/ruche.v1.AdminService/Backup"
	DiscoveryPath = "/.well-known/ruche.json"
	ConsolePath   = "/ui/"
)

// Methods lists the RPCs of both services.
func Methods() []protoreflect.MethodDescriptor {
	var all []protoreflect.MethodDescriptor
	for _, file := range []protoreflect.FileDescriptor{api.File_ruche_v1_coordinator_proto, api.File_ruche_v1_admin_proto} {
		methods := file.Services().Get(0).Methods()
		for i := range methods.Len() {
			all = append(all, methods.Get(i))
		}
	}
	return all
}

// Path returns an RPC's route.
func Path(method protoreflect.MethodDescriptor) string {
	return "/" + string(method.Parent().FullName()) + "/" + string(method.Name())
}

// NoSuchOperation is the answer to an operation that does not exist.
func NoSuchOperation(name string) *api.Error {
	return refuse.With(api.ReasonUnavailableOperation, "there is no operation %s; %s lists those that exist",
		refuse.Quote(name), DiscoveryPath)
}

// RequestTooLarge is the answer to a request over MaxRequestBytes.
func RequestTooLarge() *api.Error {
	return refuse.With(api.ReasonTooLarge, "the request is over the limit of %d bytes; split it", MaxRequestBytes)
}

// IsLoopback reports whether a host, without its port, can only mean this machine.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

// IsLoopbackURL is IsLoopback for a node's URL.
func IsLoopbackURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && IsLoopback(u.Hostname())
}

// IsName reports whether folded text can name an agent, a group, a queue, a swarm or a node.
func IsName(text string) bool {
	for i, c := range []byte(text) {
		alphanumeric := 'a' <= c && c <= 'z' || '0' <= c && c <= '9'
		if !alphanumeric && (i == 0 || c != '.' && c != '_' && c != '-') {
			return false
		}
	}
	return text != ""
}

// CompleteURL gives host:port its scheme: plain on loopback, and TLS elsewhere.
func CompleteURL(endpoint string) string {
	address := strings.TrimRight(strings.TrimSpace(endpoint), "/")
	switch host, _, err := net.SplitHostPort(address); {
	case err != nil || strings.Contains(address, "://"):
		return address
	case IsLoopback(host):
		return "http://" + address
	}
	return "https://" + address
}
