package fsm

import (
	"fmt"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// pendingConflict is a refused write or a late result, to be stored as a conflict once its command has been rolled back.
type pendingConflict struct {
	conflict   *store.Conflict
	supersedes uint64
}

func isOpen(c *store.Conflict) bool {
	return c.Resolution == api.Resolution_RESOLUTION_UNSPECIFIED
}

func (t *tx) addConflict(conflict *store.Conflict, supersedes uint64) {
	t.pendingConflicts = append(t.pendingConflicts, pendingConflict{conflict, supersedes})
}

// recordConflicts stores the pending conflicts, and adds them to the refusal. If they would exceed a quota, none is stored,
// since an open conflict is never dropped to make room.
func (t *tx) recordConflicts(refusal *api.Error) *api.Error {
	if len(t.pendingConflicts) == 0 {
		return refusal
	}
	used := t.usage[t.swarm]
	t.resultBytes = 0
	var kept []*api.Conflict
	for _, l := range t.pendingConflicts {
		t.supersede(l.supersedes, l.conflict.Key)
		t.saveConflict(l.conflict)
		kept = append(kept, showConflict(l.conflict))
	}
	full := t.checkQuota(used)
	if t.hasTooManyConflicts() {
		full = refuse.With(api.ReasonQuotaExceeded, "%s has its limit of %d open conflicts; have a reviewer resolve them",
			t.actor, t.limits().OpenConflicts)
	}
	if full != nil {
		t.rollBack()
		return t.rules().conflictNotKept(refusal, full)
	}
	refusal.Conflicts = kept
	refusal.Message += fmt.Sprintf(" (kept for review as conflict %d)", kept[0].Id)
	return refusal
}

// conflictNotKept keeps the original reason, so that a caller can tell that its write lost even when it is over its quota.
func conflictNotKept(lost, full *api.Error) *api.Error {
	lost.Message += " (not kept for review: " + full.Message + ")"
	return lost
}

func (t *tx) saveConflict(c *store.Conflict) {
	c.Id, c.Swarm, c.Author, c.CreatedMs = t.nextRevision(), t.swarm, t.actor, t.root.WallMs
	c.LeaseId, c.Epoch = t.meta.GetLeaseId(), t.root.Epoch
	t.emitConflict(api.EventType_EVENT_TYPE_CONFLICT_RECORDED, c)
	t.conflicts.Put(c)
	t.endUploads(c.Attachments)
}

func (t *tx) hasTooManyConflicts() bool {
	return uint64(t.openConflicts.Count(t.self())) > t.limits().OpenConflicts
}

// propose stores a value for review. It neither reads nor writes the key.
func (t *tx) propose(key, value string) (uint64, *api.Error) {
	if err := t.checkKey(key); err != nil {
		return 0, err
	}
	c := &store.Conflict{Kind: api.ConflictKind_CONFLICT_KIND_PROPOSED, Key: key, Proposed: value}
	t.saveConflict(c)
	if t.hasTooManyConflicts() {
		return 0, refuse.With(api.ReasonQuotaExceeded, "%s has its limit of %d open conflicts, so it can propose no more; "+
			"have a reviewer resolve them", t.actor, t.limits().OpenConflicts)
	}
	return c.Id, nil
}

// checkSupersedes accepts a conflict that is already dropped or resolved, since a reviewer may have got to it first.
func (t *tx) checkSupersedes(w write) *api.Error {
	c := t.conflicts.Get(w.supersedes)
	switch {
	case c.GetSwarm() != t.swarm:
		return nil
	case c.Author != t.actor:
		return refuse.With(api.ReasonForbidden, "conflict %d is not yours to supersede; leave supersedes out", c.Id)
	case c.Key != w.key:
		return refuse.Invalid("conflict %d is not about key %s; leave supersedes out", c.Id, refuse.Quote(w.key))
	}
	return nil
}

// supersede removes an open conflict. It checks the key again, since an earlier step of the same Commit may have just
// taken that id.
func (t *tx) supersede(id uint64, key string) {
	if c := t.conflicts.Get(id); c.GetSwarm() == t.swarm && c.Key == key && isOpen(c) {
		t.emitConflict(api.EventType_EVENT_TYPE_CONFLICT_SUPERSEDED, c)
		t.conflicts.Remove(c)
	}
}

func (t *tx) emitConflict(change api.EventType, c *store.Conflict) {
	t.emit(&api.Event{Type: change, Agent: c.Author, Key: c.Key, DeliveryId: c.DeliveryId, ConflictId: c.Id})
}

// reviewTarget returns what a reviewer needs a grant on: the key, or the author if the conflict is a late result.
func reviewTarget(author, key string) (kind, thing string) {
	if key == "" {
		return typeAgent, author
	}
	return typeKey, key
}

// seesConflict reports whether the caller may see a conflict. delivery is 0 unless it is a late result.
func (t *tx) seesConflict(author, key string, delivery uint64) bool {
	kind, thing := reviewTarget(author, key)
	return author == t.actor || t.may(actionReview, kind, thing) || t.rules().isSenderOf(t, delivery)
}

// isSenderOf reports whether the caller sent a delivery's message or its job. It is false once the delivery has been dropped.
func (t *tx) isSenderOf(delivery uint64) bool {
	d := t.deliveries.Get(delivery)
	if d == nil {
		return false
	}
	message := t.messages.Get(d.MessageId)
	return message.Sender == t.actor || message.JobSender == t.actor
}

// showConflict leaves out the proposed value, so that the result can be stored as an outcome.
func showConflict(c *store.Conflict) *api.Conflict {
	return &api.Conflict{
		Id: c.Id, Kind: c.Kind, Key: c.Key, Author: c.Author, Parent: c.Parent, Winner: c.Winner,
		LeaseId: c.LeaseId, Epoch: c.Epoch, Delete: c.Delete, DeliveryId: c.DeliveryId, Fence: c.Fence,
		CreateTime: showTime(c.CreatedMs), Resolution: c.Resolution, Resolver: c.Resolver,
		Attachments: showAttachments(c.Attachments, c.Id),
	}
}
