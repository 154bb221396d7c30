package fsm

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// isProposed reports whether a conflict is a proposal. Its author needed no grant on the key, so a review grant alone
// must not let anyone read or write the key through it.
func isProposed(c *store.Conflict) bool {
	return c.Kind == api.ConflictKind_CONFLICT_KIND_PROPOSED
}

func showProposal(c *store.Conflict) *api.Conflict {
	shown := showConflict(c)
	shown.Proposed = c.Proposed
	return shown
}

func (t *tx) listConflicts(req *api.ListConflictsRequest) (*api.ListConflictsResponse, *api.Error) {
	show := func(id uint64) *api.Conflict {
		if c := t.conflicts.Get(id); t.seesConflict(c.Author, c.Key, c.DeliveryId) && (req.All || isOpen(c)) {
			shown := showProposal(c)
			if req.Brief {
				shown.Proposed = fmt.Sprintf("%.200s", c.Proposed)
			}
			return shown
		}
		return nil
	}
	response := &api.ListConflictsResponse{}
	var err *api.Error
	switch {
	case req.Key != "":
		response.Conflicts, response.NextPageToken, err = listPage(t, t.conflictsOn, name{t.swarm, req.Key}, req, show)
	case req.All:
		response.Conflicts, response.NextPageToken, err = listPage(t, t.conflictsIn, t.swarm, req, show)
	default:
		response.Conflicts, response.NextPageToken, err = listPage(t, t.openConflictsIn, t.swarm, req, show)
	}
	return response, err
}

func (t *tx) findConflict(id uint64) (*store.Conflict, *api.Error) {
	c := t.conflicts.Get(id)
	if c.GetSwarm() != t.swarm || !t.seesConflict(c.Author, c.Key, c.DeliveryId) {
		return nil, refuse.With(api.ReasonNotFound,
			"there is no conflict %d that %s may see; its author may have superseded it, so list them again", id, t.actor)
	}
	return c, nil
}

func (t *tx) getConflict(req *api.GetConflictRequest) (*api.GetConflictResponse, *api.Error) {
	c, err := t.findConflict(req.ConflictId)
	if err != nil {
		return nil, err
	}
	response := &api.GetConflictResponse{Conflict: showProposal(c), MessageId: t.deliveries.Get(c.DeliveryId).GetMessageId()}
	entry := t.entry(c.Key)
	if entry != nil && (t.may(actionRead, typeKey, c.Key) || !isProposed(c) && t.may(actionReview, typeKey, c.Key)) {
		response.Current = showEntry(entry)
	}
	return response, nil
}

func (t *tx) resolveConflict(req *api.ResolveConflictRequest) (*api.ResolveConflictResponse, *api.Error) {
	c, err := t.findConflict(req.ConflictId)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(t.mayResolve(c), t.checkResolution(c, req)); err != nil {
		return nil, err
	}
	w := write{key: c.Key, value: c.Proposed, delete: c.Delete, parent: req.Parent}
	merge := req.Resolution == api.Resolution_RESOLUTION_MERGE
	if merge {
		w.value, w.delete = req.Value, false
	}
	if req.Parent != nil {
		if kind, err := t.checkRevision(w); err != nil {
			// Only a merge has a value that is not already stored in a conflict.
			if merge {
				t.addWriteConflict(w, kind)
			}
			return nil, err
		}
	}
	response := &api.ResolveConflictResponse{}
	if req.Resolution != api.Resolution_RESOLUTION_KEEP {
		response.Entry = t.applyWrite(w)
	}
	c = proto.CloneOf(c)
	c.Resolution, c.Resolver, c.FinishedNs = req.Resolution, t.actor, t.now()
	t.emitConflict(api.EventType_EVENT_TYPE_CONFLICT_RESOLVED, c)
	t.conflicts.Put(c)
	response.Conflict = showConflict(c)
	return response, nil
}

func (t *tx) mayResolve(c *store.Conflict) *api.Error {
	if t.rules().isSenderOf(t, c.DeliveryId) {
		return nil
	}
	kind, thing := reviewTarget(c.Author, c.Key)
	return t.require(actionReview, kind, thing)
}

func (t *tx) checkResolution(c *store.Conflict, req *api.ResolveConflictRequest) *api.Error {
	switch {
	case req.Resolution == api.Resolution_RESOLUTION_UNSPECIFIED:
		return refuse.Invalid("resolution is missing; use RESOLUTION_KEEP, RESOLUTION_TAKE or RESOLUTION_MERGE")
	case req.Resolution != api.Resolution_RESOLUTION_MERGE && req.Value != "":
		return refuse.Invalid("only a merge takes a value")
	case !isOpen(c):
		return refuse.With(api.ReasonAlreadyFinished, "%s has already resolved conflict %d; write the key to change it again",
			c.Resolver, c.Id)
	case req.Resolution == api.Resolution_RESOLUTION_KEEP:
		return nil
	case c.Key == "":
		return refuse.Invalid("conflict %d is a late result, and work is completed only by its holder; resolve it with keep", c.Id)
	case isProposed(c) && !t.may(actionWrite, typeKey, c.Key):
		return t.require(actionWrite, typeKey, c.Key)
	}
	return cmp.Or(checkParent(req.Parent), t.checkBody("the value", req.Value))
}
