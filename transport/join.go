package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const joinPath = "/ruche.store.v1.Peer/Join"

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
		if refusal := AddCA(ctx, r.node, r.peers.keys, id, response); refusal != nil {
			return nil, r.wrap(refusal)
		}
		return response, nil
	}, connect.WithReadMaxBytes(maxPeerBytes))
}

// Join redeems an invite's secret at one peer address. It shows the secret only
// to a member of the cluster whose CA has the given hash. It is safe to repeat with the same key.
func Join(ctx context.Context, addr, caHash, secret string, key pki.Key, node *store.Node) (*store.JoinResponse, error) {
	certificate, err := key.SelfSigned()
	if err != nil {
		return nil, err
	}
	transport := pipeline.NewTransport(pipeline.Quiet)
	defer transport.CloseIdleConnections()
	transport.TLSClientConfig = &tls.Config{
		Certificates: []tls.Certificate{certificate},
		MinVersion:   tls.VersionTLS13,
		// The joiner has only the hash of the CA; the check below replaces the usual one.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if chain := state.PeerCertificates; len(chain) != 2 || pki.Hash(chain[1]) != caHash || !pki.IsMember(chain[1], chain[0]) {
				return errors.New("it is not a node of the cluster that made the invite, or the CA has been replaced since, which ends invites")
			}
			return nil
		},
	}
	return callPeer[store.JoinResponse](ctx, &http.Client{Transport: transport}, addr, joinPath, secret, &store.JoinRequest{Node: node})
}
