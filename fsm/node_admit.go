package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// admitNode adds a node that starts from a manifest, and removes its former self in the same step. The coordinator has
// checked the cluster secret, and that the former self is gone. It is safe to repeat.
func (t *tx) admitNode(req *store.AdmitNodeRequest) (*store.AdmitNodeResponse, *api.Error) {
	node := proto.CloneOf(req.GetNode())
	err := t.checkNode(node)
	if err != nil {
		return nil, err
	}
	node.Name, err = t.checkName("node", node.Name)
	switch {
	case err != nil:
		return nil, err
	case t.nodes.Get(node.Id) != nil:
		return &store.AdmitNodeResponse{}, nil
	case t.removed.Get(node.Id) != nil:
		return nil, refuse.With(api.ReasonForbidden, "the node with the id %s was removed from the cluster", refuse.Quote(node.Id))
	case node.Level < t.root.Level:
		return nil, t.buildTooOld(node)
	}
	if former := t.nodes.Get(req.Replaces); former != nil && former.Name == node.Name {
		t.nodes.Remove(former)
		t.removed.Put(former)
	}
	if err := t.checkDistinct(node); err != nil {
		return nil, err
	}
	t.nodes.Put(node)
	t.root.Membership++
	return &store.AdmitNodeResponse{}, nil
}
