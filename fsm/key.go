package fsm

import (
	"cmp"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// maxHiddenKeys bounds the unreadable keys that ListKeys skips. It then refuses, because a page token would reveal a
// key's name.
const maxHiddenKeys = 100_000

// write is a compare-and-swap on one key.
type write struct {
	key, value string
	delete     bool
	parent     *uint64
	supersedes uint64
	// discard is set if the write should not be kept for review when it conflicts.
	discard bool
}

func (t *tx) checkKey(key string) *api.Error {
	if key == "" || strings.Contains(key, separator) {
		return refuse.Invalid("a key must not be empty or hold a NUL character")
	}
	// A key may date from before the limit was lowered.
	if err := t.checkSize("the key", key); err != nil && t.entry(key) == nil {
		return err
	}
	return nil
}

func (t *tx) entry(key string) *store.Entry {
	return t.entries.Get(join(t.swarm, key))
}

func (t *tx) put(req *api.PutRequest) (*api.PutResponse, *api.Error) {
	t.addsData = true
	entry, err := t.compareAndSwap(write{
		key: req.Key, value: req.Value, parent: req.Parent, supersedes: req.Supersedes, discard: req.DiscardOnConflict,
	})
	return &api.PutResponse{Entry: entry}, err
}

func (t *tx) delete(req *api.DeleteRequest) (*api.DeleteResponse, *api.Error) {
	entry, err := t.compareAndSwap(write{
		key: req.Key, delete: true, parent: req.Parent, supersedes: req.Supersedes, discard: req.DiscardOnConflict,
	})
	return &api.DeleteResponse{Entry: entry}, err
}

// compareAndSwap applies a write if its parent is the key's revision, and otherwise records a conflict.
func (t *tx) compareAndSwap(w write) (*api.Entry, *api.Error) {
	if err := cmp.Or(
		t.checkKey(w.key), t.checkBody("the value", w.value), checkParent(w.parent),
		t.require(actionWrite, typeKey, w.key), t.checkSupersedes(w),
	); err != nil {
		return nil, err
	}
	if t.fenced != nil {
		t.addWriteConflict(w, api.ConflictKind_CONFLICT_KIND_FENCED)
		return nil, t.fenced
	}
	if kind, err := t.checkRevision(w); err != nil {
		t.addWriteConflict(w, kind)
		return nil, err
	}
	t.supersede(w.supersedes, w.key)
	return t.applyWrite(w), nil
}

func checkParent(parent *uint64) *api.Error {
	if parent == nil {
		return refuse.Invalid("parent is missing; give the key's present revision, or 0 if it must not exist")
	}
	return nil
}

func (t *tx) checkRevision(w write) (api.ConflictKind, *api.Error) {
	const advice = "; read it and write again on that parent"
	current := t.entry(w.key)
	switch {
	case current.GetRevision() == *w.parent:
		return api.ConflictKind_CONFLICT_KIND_UNSPECIFIED, nil
	case current == nil:
		return api.ConflictKind_CONFLICT_KIND_DELETED, refuse.With(api.ReasonConflict,
			"key %s does not exist, and the parent was %d; use parent 0 to create it", refuse.Quote(w.key), *w.parent)
	case *w.parent == 0:
		return api.ConflictKind_CONFLICT_KIND_ALREADY_EXISTS, refuse.With(api.ReasonConflict,
			"key %s exists, written by %s at revision %d"+advice, refuse.Quote(w.key), current.Author, current.Revision)
	}
	return api.ConflictKind_CONFLICT_KIND_STALE_PARENT, refuse.With(api.ReasonConflict,
		"key %s is at revision %d, written by %s, not at %d"+advice,
		refuse.Quote(w.key), current.Revision, current.Author, *w.parent)
}

func (t *tx) addWriteConflict(w write, kind api.ConflictKind) {
	t.writeConflicted = true
	if w.discard {
		return
	}
	winner := max(t.entry(w.key).GetRevision(), t.tombstoneOf.Get(name{t.swarm, w.key}))
	t.addConflict(&store.Conflict{
		Kind: kind, Key: w.key, Parent: *w.parent, Proposed: w.value, Delete: w.delete, Winner: winner,
	}, w.supersedes)
}

// applyWrite applies a write that has passed its checks, and returns the key and its new revision.
func (t *tx) applyWrite(w write) *api.Entry {
	replaced := t.entry(w.key)
	if w.delete {
		return t.deleteKey(w.key, replaced)
	}
	// Only a key that does not exist can have a tombstone.
	if replaced == nil {
		if tombstone := t.tombstones.Get(t.tombstoneOf.Get(name{t.swarm, w.key})); tombstone != nil {
			t.tombstones.Remove(tombstone)
		}
	}
	revision := t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_KEY_PUT, Key: w.key})
	t.entries.Put(&store.Entry{
		Swarm: t.swarm, Key: w.key, Value: w.value, Revision: revision, Author: t.actor, UpdatedMs: t.root.WallMs,
	})
	t.rules().recordWrite(t, w, revision, replaced)
	return &api.Entry{Key: w.key, Revision: revision}
}

func (t *tx) deleteKey(key string, entry *store.Entry) *api.Entry {
	if entry == nil {
		return &api.Entry{Key: key}
	}
	revision := t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_KEY_DELETED, Key: key})
	t.entries.Remove(entry)
	t.tombstones.Put(&store.Tombstone{Revision: revision, Swarm: t.swarm, Key: key, FinishedNs: t.now()})
	t.rules().recordWrite(t, write{key: key, delete: true}, revision, entry)
	return &api.Entry{Key: key, Revision: revision}
}

func (t *tx) get(req *api.GetRequest) (*api.GetResponse, *api.Error) {
	if err := cmp.Or(t.checkKey(req.Key), t.require(actionRead, typeKey, req.Key)); err != nil {
		return nil, err
	}
	entry := t.entry(req.Key)
	switch {
	case req.Revision > t.root.Revision:
		return nil, refuse.Invalid("revision is %d, and the latest is %d", req.Revision, t.root.Revision)
	case req.Revision != 0 && (entry == nil || entry.Revision > req.Revision):
		return t.getEarlier(req.Key, req.Revision)
	case entry == nil:
		return nil, refuse.With(api.ReasonNotFound, "there is no key %s; put it with parent 0", refuse.Quote(req.Key))
	}
	return &api.GetResponse{Entry: showEntry(entry)}, nil
}

func (t *tx) listKeys(req *api.ListKeysRequest) (*api.ListKeysResponse, *api.Error) {
	response, page, hidden := &api.ListKeysResponse{}, t.page(req.Limit), 0
	t.entries.Ascend(join(t.swarm, max(req.Prefix, req.PageToken)), func(entry *store.Entry) bool {
		if entry.Swarm != t.swarm || !strings.HasPrefix(entry.Key, req.Prefix) {
			return false
		}
		if !t.may(actionRead, typeKey, entry.Key) {
			hidden++
			return hidden <= maxHiddenKeys
		}
		shown := showEntry(entry)
		if !req.Values {
			shown.Value = ""
		}
		if !page.reserve(entry.Key, sizeOf(shown.Key, shown.Value, shown.Author)) {
			return false
		}
		response.Entries = append(response.Entries, shown)
		return true
	})
	if hidden > maxHiddenKeys {
		return nil, refuse.With(api.ReasonTooLarge, "too many keys under %s are not yours to read; give a longer prefix",
			refuse.Quote(req.Prefix))
	}
	response.NextPageToken = page.next
	return response, nil
}

func showEntry(e *store.Entry) *api.Entry {
	return &api.Entry{Key: e.Key, Value: e.Value, Revision: e.Revision, Author: e.Author, UpdateTime: showTime(e.UpdatedMs)}
}
