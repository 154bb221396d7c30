package fsm

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const memberPrefix = "node:"

// MemberCredential returns the credential of a node that has proved its identity by its key. It is too long to be the
// hash of a token, so no client can present it.
func MemberCredential(id string) []byte {
	return []byte(memberPrefix + id)
}

func (t *tx) authenticateMember(credential []byte) *api.Error {
	if id, ok := strings.CutPrefix(string(credential), memberPrefix); !ok || t.nodes.Get(id) == nil {
		return refuse.With(api.ReasonUnauthenticated, "only a member may call %s; use the data folder of one", t.op.name)
	}
	t.actor, t.swarm = actorCluster, defaultSwarm
	return nil
}

func (m *machine) Nodes() []*store.Node {
	nodes := m.nodes.Values()
	slices.SortFunc(nodes, func(a, b *store.Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes
}

func (m *machine) IsRemoved(id string) bool {
	return m.removed.Get(id) != nil
}

func (t *tx) checkNode(node *store.Node) *api.Error {
	if node.GetId() == "" || node.Url == "" || node.PeerAddr == "" {
		return refuse.Invalid("a node needs an id, a client address and a peer address")
	}
	return cmp.Or(t.checkSize("the node's id", node.Id), t.checkSize("the version", node.Version),
		t.checkSize("the client address", node.Url), t.checkSize("the peer address", node.PeerAddr))
}

// updateNode allows duplicate addresses, since a node that moves may be given the address of one that is down.
func (t *tx) updateNode(req *store.UpdateNodeRequest) (*store.UpdateNodeResponse, *api.Error) {
	if err := t.checkNode(req.Node); err != nil {
		return nil, err
	}
	member := t.nodes.Get(req.Node.Id)
	if member == nil {
		return nil, refuse.With(api.ReasonNotFound, "no member has the id %s", refuse.Quote(req.Node.Id))
	}
	next := proto.CloneOf(req.Node)
	next.Name = member.Name
	if !proto.Equal(member, next) {
		t.nodes.Put(next)
		t.root.Membership++
	}
	return &store.UpdateNodeResponse{}, nil
}

func nodeAmong(nodes []*store.Node, nameOrID string) *store.Node {
	for _, node := range nodes {
		if node.Id == nameOrID || node.Name == wire.Fold(nameOrID) {
			return node
		}
	}
	return nil
}

func (t *tx) findNode(nameOrID string) (*store.Node, *api.Error) {
	var names []string
	for _, node := range t.Nodes() {
		names = append(names, node.Name)
	}
	if node := nodeAmong(t.Nodes(), nameOrID); node != nil {
		return node, nil
	}
	return nil, refuse.With(api.ReasonNotFound, "the cluster has no node %s; its nodes are %s",
		refuse.Quote(nameOrID), strings.Join(names, ", "))
}

func (m *machine) NodeToRemove(r *Request) (node *store.Node, mayReplay bool, refusal *api.Error) {
	t := m.beginRequest(r)
	refusal = t.authenticate(r.credential)
	if refusal != nil {
		return nil, false, refusal
	}
	mayReplay = t.mayHaveRun()
	if !mayReplay {
		refusal = cmp.Or(t.checkEpoch(), t.checkReceiptRoom(), t.checkGuards())
	}
	return nodeAmong(m.Nodes(), r.message.(*api.RemoveNodeRequest).Node), mayReplay, refusal
}

func (t *tx) removeNode(req *api.RemoveNodeRequest) (*api.RemoveNodeResponse, *api.Error) {
	node, err := t.findNode(req.Node)
	switch gone := nodeAmong(t.removed.Values(), req.Node); {
	case err != nil && gone != nil:
		return &api.RemoveNodeResponse{Node: showNode(gone), AlreadyRemoved: true}, nil
	case err != nil:
		return nil, err
	case t.nodes.Len() == 1:
		return nil, refuse.With(api.ReasonUnsafeChange, "%s is the only node; join another first", node.Name)
	}
	t.nodes.Remove(node)
	t.removed.Put(node)
	t.root.Membership++
	return &api.RemoveNodeResponse{Node: showNode(node)}, nil
}

// raiseLevel is run by an operator and never automatically, so that an upgrade can be rolled back until then.
func (t *tx) raiseLevel(*api.RaiseLevelRequest) (*api.RaiseLevelResponse, *api.Error) {
	byLevel := func(a, b *store.Node) int { return int(a.Level) - int(b.Level) }
	oldest, newest := slices.MinFunc(t.Nodes(), byLevel), slices.MaxFunc(t.Nodes(), byLevel)
	response := &api.RaiseLevelResponse{PreviousLevel: t.root.Level, Level: max(t.root.Level, oldest.Level)}
	if newest.Level > response.Level {
		return nil, refuse.With(api.ReasonUnsafeChange, "%s has feature level %d, and %s only %d; upgrade or remove %[3]s first",
			newest.Name, newest.Level, oldest.Name, oldest.Level)
	}
	t.setLevel(response.Level)
	return response, nil
}

func (t *tx) setLevel(level uint32) {
	if t.root.Level < 2 && level >= 2 {
		t.leaveLevel1()
	}
	setRoot(t, &t.root.Level, level)
}

func showNode(node *store.Node) *api.Node {
	return &api.Node{Name: node.Name, Id: node.Id, Url: node.Url, PeerAddr: node.PeerAddr, Version: node.Version, Level: node.Level}
}

// The reads below return the part of the answer that is in the state. Package cluster adds the rest, or performs the action.

func (t *tx) getStatus(*api.GetStatusRequest) (*api.GetStatusResponse, *api.Error) {
	response := &api.GetStatusResponse{
		Coordinator: t.root.Coordinator, Epoch: t.root.Epoch, Level: t.root.Level,
		BackupTime: showTime(t.root.BackupMs), TokensHeld: t.root.TokensHeld,
		CaRotating: IsRotating(t.root.Authority), OldCaServed: t.root.Authority.GetServed() > 0,
	}
	for _, node := range t.Nodes() {
		response.Nodes = append(response.Nodes, showNode(node))
	}
	return response, nil
}

func (t *tx) transferCoordinator(req *api.TransferCoordinatorRequest) (*api.TransferCoordinatorResponse, *api.Error) {
	node, err := t.findNode(req.Node)
	if err != nil {
		return nil, err
	}
	return &api.TransferCoordinatorResponse{Node: showNode(node)}, nil
}

func (*tx) verifyReplicas(req *api.VerifyReplicasRequest) (*api.VerifyReplicasResponse, *api.Error) {
	return &api.VerifyReplicasResponse{Index: req.Index}, nil
}

func (t *tx) backup(*api.BackupRequest) (*api.BackupResponse, *api.Error) {
	return &api.BackupResponse{Index: t.root.Index}, nil
}

func (t *tx) noteBackup(*api.NoteBackupRequest) (*api.NoteBackupResponse, *api.Error) {
	setRoot(t, &t.root.BackupMs, t.root.WallMs)
	return &api.NoteBackupResponse{}, nil
}
