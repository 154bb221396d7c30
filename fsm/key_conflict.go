package fsm

import (
	"fmt"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// loser is a refused write, to be kept once its command has been rolled back.
type loser struct {
	conflict   *store.Conflict
	supersedes uint64
}

func isOpen(c *store.Conflict) bool {
	return c.Resolution == api.Resolution_RESOLUTION_UNSPECIFIED
}

func (t *tx) lose(conflict *store.Conflict, supersedes uint64) {
	t.losers = append(t.losers, loser{conflict, supersedes})
}

// keepLosers records the losers, and returns the refusal that names them. An open conflict is
// never dropped to make room, so without room they are not kept.
func (t *tx) keepLosers(refusal *api.Error) *api.Error {
	if len(t.losers) == 0 {
		return refusal
	}
	used := t.usage[t.swarm].state
	t.resultBytes = 0
	var kept []*api.Conflict
	for _, l := range t.losers {
		t.supersede(l.supersedes, l.conflict.Key)
		t.keepConflict(l.conflict)
		kept = append(kept, showConflict(l.conflict))
	}
	full := t.checkQuota(used)
	if t.hasTooManyConflicts() {
		full = refuse.With(api.ReasonQuotaExceeded, "%s has its limit of %d open conflicts; have a reviewer resolve them",
			t.actor, t.limits().OpenConflicts)
	}
	if full != nil {
		t.rollBack()
		return t.rules().loserNotKept(refusal, full)
	}
	refusal.Conflicts = kept
	refusal.Message += fmt.Sprintf(" (kept for review as conflict %d)", kept[0].Id)
	return refusal
}

// loserNotKept keeps the reason: a caller must be able to tell that it lost, however many it has lost before.
func loserNotKept(lost, full *api.Error) *api.Error {
	lost.Message += " (not kept for review: " + full.Message + ")"
	return lost
}

func (t *tx) keepConflict(c *store.Conflict) {
	c.Id, c.Swarm, c.Author, c.CreatedMs = t.nextRevision(), t.swarm, t.actor, t.root.WallMs
	c.LeaseId, c.Epoch = t.meta.GetLeaseId(), t.root.Epoch
	t.emitConflict(api.EventType_EVENT_TYPE_CONFLICT_RECORDED, c)
	t.conflicts.Put(c)
}

func (t *tx) hasTooManyConflicts() bool {
	return uint64(t.openConflicts.Count(t.self())) > t.limits().OpenConflicts
}

// propose keeps a value for review, and neither reads nor writes the key.
func (t *tx) propose(key, value string) (uint64, *api.Error) {
	if err := t.checkKey(key); err != nil {
		return 0, err
	}
	c := &store.Conflict{Kind: api.ConflictKind_CONFLICT_KIND_PROPOSED, Key: key, Proposed: value}
	if t.keepConflict(c); t.hasTooManyConflicts() {
		return 0, refuse.With(api.ReasonQuotaExceeded, "%s has its limit of %d open conflicts, so it can propose no more; "+
			"have a reviewer resolve them", t.actor, t.limits().OpenConflicts)
	}
	return c.Id, nil
}

// checkSupersedes lets a conflict that is gone or resolved pass: a reviewer may have been quicker.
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

// supersede checks the key again: id may since have gone to another loser of the same commit.
func (t *tx) supersede(id uint64, key string) {
	if c := t.conflicts.Get(id); c.GetSwarm() == t.swarm && c.Key == key && isOpen(c) {
		t.emitConflict(api.EventType_EVENT_TYPE_CONFLICT_SUPERSEDED, c)
		t.conflicts.Remove(c)
	}
}

func (t *tx) emitConflict(change api.EventType, c *store.Conflict) {
	t.emit(&api.Event{Type: change, Agent: c.Author, Key: c.Key, DeliveryId: c.DeliveryId, ConflictId: c.Id})
}

// reviewed returns what a reviewer needs a grant on: the key, or else the author of the late result.
func reviewed(author, key string) (kind, thing string) {
	if key == "" {
		return typeAgent, author
	}
	return typeKey, key
}

// seesConflict takes the delivery of a late result, or else 0.
func (t *tx) seesConflict(author, key string, delivery uint64) bool {
	kind, thing := reviewed(author, key)
	return author == t.actor || t.may(actionReview, kind, thing) || t.rules().assigned(t, delivery)
}

// assigned reports whether the caller sent the message of a delivery that is still kept.
func (t *tx) assigned(delivery uint64) bool {
	d := t.deliveries.Get(delivery)
	return d != nil && t.messages.Get(d.MessageId).GetSender() == t.actor
}

// showConflict leaves out the proposed value, so that the result can be stored as an outcome.
func showConflict(c *store.Conflict) *api.Conflict {
	return &api.Conflict{
		Id: c.Id, Kind: c.Kind, Key: c.Key, Author: c.Author, Parent: c.Parent, Winner: c.Winner,
		LeaseId: c.LeaseId, Epoch: c.Epoch, Delete: c.Delete, DeliveryId: c.DeliveryId, Fence: c.Fence,
		CreateTime: showTime(c.CreatedMs), Resolution: c.Resolution, Resolver: c.Resolver,
	}
}
