package readiness

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

func (t *trial) put(key string, parent uint64, meta *api.Meta) *api.PutRequest {
	return &api.PutRequest{Meta: meta, Key: t.prefix + key, Parent: &parent}
}

func (c caller) write(value string, parent uint64) *api.PutRequest {
	req := c.put("plan", parent, nil)
	req.Value = value
	return req
}

func (c caller) plan() *api.Entry {
	return must[api.GetResponse](c, &api.GetRequest{Key: c.prefix + "plan"}).Entry
}

func writesNameTheirParent(t *trial) {
	ann := t.agent("ann")
	refused(ann, &api.PutRequest{Key: t.prefix + "plan"}, api.ReasonInvalid, "a write with no parent")
	one := must[api.PutResponse](ann, ann.write("one", 0)).Entry.GetRevision()
	two := must[api.PutResponse](ann, ann.write("two", one)).Entry.GetRevision()
	t.expect(two > one, "a write on parent %d made revision %d", one, two)
	refused(ann, ann.write("three", one), api.ReasonConflict, "another write on that parent")
	refused(ann, &api.DeleteRequest{Key: t.prefix + "plan", Parent: &one}, api.ReasonConflict, "a delete on that parent")
	now := ann.plan()
	t.expect(now.GetValue() == "two" && now.GetRevision() == two, "the key stayed at revision %d", two)
}

func losersAreKept(t *trial) {
	ann, bob := t.agent("ann"), t.agent("bob")
	parent := must[api.PutResponse](ann, ann.write("base", 0)).Entry.GetRevision()
	winner := must[api.PutResponse](ann, ann.write("won", parent)).Entry.GetRevision()
	id := first(refused(bob, bob.write("lost", parent), api.ReasonConflict, "the second of two writes on one parent").GetConflicts()).GetId()
	kept := first(must[api.ListConflictsResponse](t.operator(), &api.ListConflictsRequest{Key: t.prefix + "plan"}).Conflicts)
	kind := api.ConflictKind_CONFLICT_KIND_STALE_PARENT
	t.expect(kept.GetId() == id && kept.GetKind() == kind && kept.GetAuthor() == bob.name && kept.GetProposed() == "lost" &&
		kept.GetParent() == parent && kept.GetWinner() == winner,
		"conflict %d, of kind %s, kept its author, its value, its parent %d and the winner %d", id, output.Enum(kind), parent, winner)
	t.expect(ann.plan().GetValue() == "won", "the winner was not overwritten")
	take := &api.ResolveConflictRequest{ConflictId: id, Resolution: api.Resolution_RESOLUTION_TAKE, Parent: &winner}
	refused(bob, take, api.ReasonForbidden, "resolving it with no review grant")
	must[api.ResolveConflictResponse](t.operator(), take)
	t.expect(ann.plan().GetValue() == "lost", "a reviewer then took the kept value")
}
