package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const joinPath = "/ruche.store.v1.Peer/Join"

// peerRoutes serves members' forwarded calls, and joins.
func (r *router) peerRoutes() http.Handler {
	forwarded := r.pipelineHandler(true)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch {
		case req.URL.Path == joinPath:
			r.joinHandler(pki.NodeID(req.TLS.PeerCertificates[0])).ServeHTTP(w, req)
		case req.URL.Path == wire.PipelinePath && r.peers.isMember(req.TLS):
			forwarded.ServeHTTP(w, req)
		default:
			r.refuseHTTP(w, req, refuse.With(api.ReasonForbidden, "this is a peer port; clients use the client port"))
		}
	})
}

// joinHandler redeems an invite for the node that has proved it holds the key
// behind id, and then hands it the CA's key.
func (r *router) joinHandler(id string) http.Handler {
	return connect.NewUnaryHandlerSimple(joinPath, func(ctx context.Context, req *store.JoinRequest) (*store.JoinResponse, error) {
		if req.GetNode().GetId() != id {
			return nil, r.wrap(refuse.Invalid("the node's id is not that of its key"))
		}
		info, _ := connect.CallInfoForHandlerContext(ctx)
		response := &store.JoinResponse{}
		if refusal := r.invoke(ctx, "Join", credentialOf(info.RequestHeader()), req, response); refusal != nil {
			return nil, r.wrap(refusal)
		}
		response.CaCertificate, response.CaKey = r.peers.ca.PEM(), r.peers.ca.Key.PEM()
		return response, nil
	}, connect.WithReadMaxBytes(64<<10))
}

// Join redeems an invite's secret at one peer address. It shows the secret only
// to a member of the cluster whose CA has the given hash. It is safe to repeat with the same key.
func Join(ctx context.Context, addr, caHash, secret string, key pki.Key, node *store.Node) (*store.JoinResponse, error) {
	certificate, err := key.SelfSigned()
	if err != nil {
		return nil, err
	}
	transport := pipeline.NewTransport()
	defer transport.CloseIdleConnections()
	transport.TLSClientConfig = &tls.Config{
		Certificates: []tls.Certificate{certificate},
		MinVersion:   tls.VersionTLS13,
		// The joiner has only the hash of the CA; the check below replaces the usual one.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if chain := state.PeerCertificates; len(chain) != 2 || pki.Hash(chain[1]) != caHash || !pki.IsMember(chain[1], chain[0]) {
				return errors.New("it is not a node of the cluster that made the invite")
			}
			return nil
		},
	}
	request := connect.NewRequest(&store.JoinRequest{Node: node})
	request.Header().Set("Authorization", "Bearer "+secret)
	response, err := connect.NewClient[store.JoinRequest, store.JoinResponse](
		&http.Client{Transport: transport}, "https://"+addr+joinPath,
	).CallUnary(ctx, request)
	if refusal := rpcerror.Unwrap(err); refusal != nil {
		return nil, refusal
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", addr, err)
	}
	return response.Msg, nil
}
