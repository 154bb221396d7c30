package fsm

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	defaultInviteTTL = time.Hour
	maxInviteTTL     = 7 * day
)

func inviteDefaults(req *api.CreateInviteRequest) {
	req.Ttl = cmp.Or(req.Ttl, durationpb.New(defaultInviteTTL))
}

func (t *tx) createInvite(req *api.CreateInviteRequest) (*api.CreateInviteResponse, *api.Error) {
	hash, err := checkHash("secretHash", req.SecretHash)
	if err != nil {
		return nil, err
	}
	if ttl := req.Ttl.AsDuration(); ttl <= 0 || ttl > maxInviteTTL {
		return nil, refuse.Invalid("ttl is %v; choose one above 0 and up to %v", ttl, maxInviteTTL)
	}
	if t.invites.Get(string(hash)) != nil {
		return nil, refuse.Invalid("that secret is already in use; make a new one for each invite")
	}
	// Expired invites stay a while, so that their holders are told why they fail.
	for _, old := range t.invites.Values() {
		if old.ExpiresMs+maxInviteTTL.Milliseconds() < t.root.WallMs {
			t.invites.Remove(old)
		}
	}
	invite := &store.Invite{SecretHash: hash, ExpiresMs: t.root.WallMs + req.Ttl.AsDuration().Milliseconds()}
	t.invites.Put(invite)
	response := &api.CreateInviteResponse{CaHash: t.root.CaHash, ExpireTime: showTime(invite.ExpiresMs)}
	for _, node := range t.Nodes() {
		response.PeerAddrs = append(response.PeerAddrs, node.PeerAddr)
	}
	return response, nil
}

const inviteAdvice = "; get a new one with: ruche admin invite"

func (t *tx) authenticateInvite(credential []byte) *api.Error {
	t.invite = t.invites.Get(string(credential))
	if t.invite == nil {
		return refuse.With(api.ReasonUnauthenticated, "this cluster does not know the invite"+inviteAdvice)
	}
	t.actor, t.swarm = actorCluster, defaultSwarm
	return nil
}

// join binds the invite to the node's id, so that only that node can repeat it.
func (t *tx) join(req *store.JoinRequest) (*store.JoinResponse, *api.Error) {
	node := proto.CloneOf(req.GetNode())
	err := t.checkNode(node)
	if err != nil {
		return nil, err
	}
	node.Name, err = t.checkName("node", node.Name)
	if err != nil {
		return nil, err
	}
	switch member := t.nodes.Get(node.Id); {
	case t.invite.NodeId != "" && t.invite.NodeId != node.Id:
		return nil, refuse.With(api.ReasonForbidden, "the invite has been used by another node"+inviteAdvice)
	case t.invite.NodeId == "" && t.invite.ExpiresMs <= t.root.WallMs:
		return nil, refuse.With(api.ReasonForbidden, "the invite has expired"+inviteAdvice)
	case t.removed.Get(node.Id) != nil:
		return nil, refuse.With(api.ReasonForbidden, "this data folder's node was removed from the cluster; join with an empty folder")
	case node.Level < t.root.Level:
		return nil, t.buildTooOld(node)
	case member != nil && (member.Name != node.Name || member.Url != node.Url || member.PeerAddr != node.PeerAddr):
		return nil, refuse.Invalid("this data folder has already joined as %s, at %s and %s; repeat those settings",
			member.Name, member.Url, member.PeerAddr)
	}
	if err := t.checkDistinct(node); err != nil {
		return nil, err
	}
	t.invites.Put(&store.Invite{SecretHash: t.invite.SecretHash, ExpiresMs: t.invite.ExpiresMs, NodeId: node.Id})
	if t.nodes.Get(node.Id) == nil {
		t.nodes.Put(node)
		t.root.Membership++
	}
	return &store.JoinResponse{}, nil
}

func (t *tx) buildTooOld(node *store.Node) *api.Error {
	return refuse.With(api.ReasonUnsafeChange,
		"the cluster is at feature level %d, and this build has only %d; upgrade ruche, then join", t.root.Level, node.Level)
}

func (t *tx) checkDistinct(node *store.Node) *api.Error {
	for _, other := range t.Nodes() {
		switch {
		case other.Id == node.Id:
		case other.Name == node.Name:
			return refuse.With(api.ReasonAlreadyExists,
				"the cluster has a node named %s; choose another name or, to replace it, first run: ruche admin remove %[1]s", node.Name)
		case other.PeerAddr == node.PeerAddr || other.Url == node.Url:
			return refuse.With(api.ReasonAlreadyExists,
				"node %s has the addresses %s and %s; choose others or, to replace it, first run: ruche admin remove %[1]s",
				other.Name, other.Url, other.PeerAddr)
		}
	}
	return nil
}
