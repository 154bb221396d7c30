package transport

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	exchangePath    = "/ruche.store.v1.Peer/Exchange"
	setOperatorPath = "/ruche.store.v1.Peer/SetOperator"
	// maxPeerBytes bounds a message on the peer port that is not a forwarded call.
	maxPeerBytes = 64 << 10
)

// peerRoutes serves joins, and what members send each other beside Raft.
func (r *router) peerRoutes() http.Handler {
	forwarded := r.pipelineHandler(true)
	exchange := connect.NewUnaryHandlerSimple(exchangePath, func(_ context.Context, theirs *store.Report) (*store.Report, error) {
		return r.node.Exchange(theirs), nil
	}, connect.WithReadMaxBytes(maxPeerBytes), connect.WithCompression("gzip", nil, nil))
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		id := pki.NodeID(req.TLS.PeerCertificates[0])
		path, member := req.URL.Path, r.peers.isMember(req.TLS)
		switch {
		case path == joinPath:
			r.joinHandler(id).ServeHTTP(w, req)
		case path == exchangePath && member:
			// A removed node may still exchange reports, which is how it learns of its removal.
			exchange.ServeHTTP(w, req)
		case member && r.node.IsRemoved(id):
			r.refuseHTTP(w, req, refuse.With(api.ReasonForbidden, "the calling node was removed from the cluster; use a member"))
		case path == wire.PipelinePath && member:
			forwarded.ServeHTTP(w, req)
		case path == caKeyPath && member:
			r.caKeyHandler(id).ServeHTTP(w, req)
		case path == setOperatorPath && member:
			r.setOperatorHandler(id).ServeHTTP(w, req)
		default:
			r.refuseHTTP(w, req, refuse.With(api.ReasonForbidden, "this is a peer port; clients use the client port"))
		}
	})
}

func (r *router) setOperatorHandler(id string) http.Handler {
	serve := func(ctx context.Context, req *store.SetOperatorRequest) (*store.SetOperatorResponse, error) {
		response := &store.SetOperatorResponse{}
		if refusal := r.invoke(ctx, "SetOperator", fsm.MemberCredential(id), req, response); refusal != nil {
			return nil, r.wrap(refusal)
		}
		return response, nil
	}
	return connect.NewUnaryHandlerSimple(setOperatorPath, serve, connect.WithReadMaxBytes(maxPeerBytes))
}

// SetOperator replaces the operator's token through the running node at a peer
// address. The node's own key is the authority. It is safe to repeat.
func SetOperator(ctx context.Context, addr string, keys *pki.Keyring, key pki.Key, tokenHash string) error {
	self, err := newIdentity(keys, key, func(id string) bool { return id == key.NodeID() })
	if err != nil {
		return err
	}
	client := self.client(ctx, wire.Peer{ID: key.NodeID(), Addr: addr}, pipeline.Quiet)
	defer client.CloseIdleConnections()
	_, err = callPeer[store.SetOperatorResponse](ctx, client, addr, setOperatorPath, "", &store.SetOperatorRequest{TokenHash: tokenHash})
	return err
}

// Exchange implements cluster.Network.
func (p *Peers) Exchange(ctx context.Context, to wire.Peer, own *store.Report) (*store.Report, error) {
	client, known := p.clients.Load(to)
	if !known {
		life, hangUp := context.WithCancel(p.ctx)
		client, known = p.clients.LoadOrStore(to, &reportClient{p.client(life, to, reportSilence), hangUp})
		if known {
			hangUp()
		}
	}
	return callPeer[store.Report](ctx, client.(*reportClient).Client, to.Addr, exchangePath, "", own)
}

// reportSilence is longer than the second between an idle cluster's reports, so that those need no pings between them.
const reportSilence = 1500 * time.Millisecond

// reportClient carries the reports to one peer.
type reportClient struct {
	*http.Client
	hangUp context.CancelFunc
}

// client returns an HTTP client for a member's peer port. It pings after a silence, and its connections close when life ends.
func (i *identity) client(life context.Context, to wire.Peer, silence time.Duration) *http.Client {
	transport := pipeline.NewTransport(silence)
	transport.TLSClientConfig, transport.TLSHandshakeTimeout = i.clientTLS(to, protocolHTTP), handshakeTimeout
	transport.DialContext = pipeline.Dialer(life, handshakeTimeout)
	return &http.Client{Transport: transport}
}

// callPeer makes one call to a peer port. The secret may be empty.
func callPeer[Res, Req any](ctx context.Context, client *http.Client, addr, path, secret string, req *Req) (*Res, error) {
	request := connect.NewRequest(req)
	if secret != "" {
		request.Header().Set("Authorization", "Bearer "+secret)
	}
	response, err := connect.NewClient[Req, Res](client, "https://"+addr+path, connect.WithReadMaxBytes(maxPeerBytes)).CallUnary(ctx, request)
	if refusal := rpcerror.Unwrap(err); refusal != nil {
		return nil, refusal
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", addr, err)
	}
	return response.Msg, nil
}
