package fsm

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// Each Put and Delete leaves a Write record. A value must be kept for the whole retention after it has been replaced, but
// dating every record again would double the cost of a write. So a record falls due a margin after the retention has
// passed since its write. It is dated again then, and only if its value outlasted the margin.

// historyMargin returns how much longer than a retention a Write record is kept.
func historyMargin(retentionNs int64) int64 {
	return retentionNs / 32
}

func (m *machine) indexWrites() {
	m.writesOn = tieredBy(m, m.writes, spaceWritesOn, name.joined, func(w *store.Write) table.Position[name] {
		return byID(name{w.Swarm, w.Key}, w.Revision)
	})
	m.writesBy = tieredBy(m, m.writes, spaceWritesBy, name.joined, func(w *store.Write) table.Position[name] {
		return byID(name{w.Swarm, w.Author}, w.Revision)
	})
	m.writes.OnChange(table.TieredHook(m.writesBy, m.writes, func(w *store.Write) table.Position[name] {
		return byID(name{swarm: w.Swarm}, w.Revision)
	}))
}

// recordWrite adds a write to its key's history. replaced is the entry that it replaces, or nil.
func (t *tx) recordWrite(w write, revision uint64, replaced *store.Entry) {
	// An entry has no record if it dates from feature level 1, or if retention has dropped that while it was the key's value.
	if replaced != nil && t.writes.Get(replaced.Revision) == nil {
		t.noteLevel1Time(replaced.Revision, replaced.UpdatedMs)
		t.meter.Charge(len(replaced.Value) / table.BytesPerUnit)
		t.writes.Put(&store.Write{
			Revision: replaced.Revision, Swarm: t.swarm, Key: w.key, Value: replaced.Value, Author: replaced.Author,
			UpdatedMs: replaced.UpdatedMs, FinishedNs: t.now(),
		})
	}
	t.writes.Put(&store.Write{
		Revision: revision, Swarm: t.swarm, Key: w.key, Value: w.value, Author: t.actor, Deleted: w.delete,
		UpdatedMs: t.root.WallMs, FinishedNs: t.now(),
	})
}

// expireWrite drops a write that is due, unless it was replaced within the retention. A key's writes fall due oldest
// first, so the next one still has the date at which it replaced this one.
func (t *tx) expireWrite(revision uint64) (items int) {
	w := t.writes.Get(revision)
	next := t.writes.Get(t.writesOn.AtOrAfter(name{t.swarm, w.Key}, revision+1).ID)
	if next == nil || next.FinishedNs+t.retentionOf(t.swarm) <= t.now() {
		t.writes.Remove(w)
		return 1
	}
	w = proto.CloneOf(w)
	w.FinishedNs = next.FinishedNs
	t.writes.Put(w)
	return 1
}

// getEarlier reads a key as it was at a revision before its last write. Retention and Purge drop a key's oldest
// writes first, so the last one up to that revision is either the right one or is gone.
func (t *tx) getEarlier(key string, revision uint64) (*api.GetResponse, *api.Error) {
	switch w := t.writes.Get(t.writesOn.AtOrBefore(name{t.swarm, key}, revision).ID); {
	case w == nil:
		return nil, refuse.With(api.ReasonNotFound,
			"key %s had no value at revision %d, or that value is no longer kept; search its writes", refuse.Quote(key), revision)
	case w.Deleted:
		return nil, refuse.With(api.ReasonNotFound, "key %s had no value at revision %d: %s had deleted it at revision %d",
			refuse.Quote(key), revision, w.Author, w.Revision)
	default:
		entry := &api.Entry{Key: key, Value: w.Value, Revision: w.Revision, Author: w.Author, UpdateTime: showTime(w.UpdatedMs)}
		return &api.GetResponse{Entry: entry}, nil
	}
}

// purgeKey drops the writes that came before a key's present value, oldest first, as far as the soft limit allows.
func (t *tx) purgeKey(req *api.PurgeRequest) (*api.PurgeResponse, *api.Error) {
	last, err := parseID(req.PageToken)
	if err := cmp.Or(err, t.checkKey(req.Key), t.require(actionReview, typeKey, req.Key)); err != nil {
		return nil, err
	}
	// The token is the last revision to drop, so that the calls end although the key goes on being written.
	if last == 0 {
		last = t.root.Revision
	}
	response, present := &api.PurgeResponse{}, t.entry(req.Key).GetRevision()
	t.meter.Exempt(func() {
		for {
			oldest := t.writesOn.First(name{t.swarm, req.Key}).ID
			if oldest == 0 || oldest > last || oldest == present {
				return
			}
			if response.Purged > 0 && !t.meter.UnderSoftLimit() {
				response.NextPageToken = formatID(last)
				return
			}
			t.writes.Remove(t.writes.Get(oldest))
			response.Purged++
		}
	})
	return response, nil
}
