package bridge

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func (t *toolCall) readKey(key string, offset uint64) error {
	res, err := do(t, t.c.Get, &api.GetRequest{Key: key})
	if api.ReasonOf(err) == api.ReasonNotFound {
		t.out.line("There is no key %s. To create it, call put with parent=0.", preview(key))
		return nil
	} else if err != nil {
		return err
	}
	e := res.Entry
	t.out.line("Key %s has %d bytes, from %s. To change it, call put with parent=%d.",
		preview(key), len(e.Value), ago(e.UpdateTime), e.Revision)
	t.out.quote([]passage{{"Value", e.Author, e.Value}}, offset, "the same call with")
	return nil
}

func (t *toolCall) readConflict(id, offset uint64) error {
	res, err := do(t, t.c.GetConflict, &api.GetConflictRequest{ConflictId: id})
	if err != nil {
		return err
	}
	c := res.Conflict
	t.out.line("Conflict %s.", conflictLine(c))
	if c.Key != "" && c.Resolver == "" {
		t.out.line("To resolve it, call put with conflict=%d, parent=%d, and a merged value or the action keep or take.",
			id, res.Current.GetRevision())
	}
	if res.MessageId != 0 && c.Resolver == "" {
		t.out.line("It is for task %d. Whoever assigned that can dismiss it: put conflict=%d action=keep.", res.MessageId, id)
	}
	refused := withAttachments(passage{"Refused text", c.Author, c.Proposed}, c.Attachments)
	present := passage{"Present value", res.Current.GetAuthor(), res.Current.GetValue()}
	t.out.quote(append(refused, present), offset, fmt.Sprint("read id=", id))
	return nil
}

func conflictLine(c *api.Conflict) string {
	what := "write to " + preview(c.Key)
	if c.Key == "" {
		what = "late result of a task"
	} else if c.Delete {
		what = "delete of " + preview(c.Key)
	}
	line := fmt.Sprintf("%d: %s's %s lost %s", c.Id, c.Author, what, ago(c.CreateTime))
	if c.Resolver != "" {
		line += fmt.Sprintf("; %s resolved it with %s", c.Resolver, output.Enum(c.Resolution))
	}
	return line
}

type putArgs struct {
	Key      string  `arg:"key" doc:"Such as plan or api/schema."`
	Value    *string `arg:"value" doc:"The whole new value."`
	Parent   *uint64 `arg:"parent" doc:"The number that read gave for the key; 0 to create it."`
	Action   string  `arg:"action" enum:"write delete keep take" doc:"write if left out. For a conflict: keep the present value, or take the refused one."`
	Conflict uint64  `arg:"conflict" doc:"The id of the conflict that this resolves."`
}

func (t *toolCall) put(args putArgs) error {
	args.Action = cmp.Or(args.Action, "write")
	switch {
	case args.Action == "write" && args.Value == nil:
		return refuse.Invalid("value is missing; to remove the key, use the action delete")
	case args.Action != "write" && args.Value != nil && *args.Value != "":
		return refuse.Invalid("the action %s takes no value", args.Action)
	case args.Action != "keep" && args.Parent == nil:
		return refuse.Invalid("parent is missing; read the key to get it, or give 0 for a new key")
	}
	var conflict *api.Conflict
	if args.Conflict != 0 {
		res, err := do(t, t.c.GetConflict, &api.GetConflictRequest{ConflictId: args.Conflict})
		// A conflict that its author has written over is gone, so this may be a repeat.
		conflict = res.GetConflict()
		if err != nil && (api.ReasonOf(err) != api.ReasonNotFound || args.Key == "") {
			return err
		}
		args.Key = cmp.Or(args.Key, conflict.GetKey())
		if conflict != nil && args.Key != conflict.Key {
			return refuse.Invalid("conflict %d is not about key %s; see: read id=%[1]d", conflict.Id, refuse.Quote(args.Key))
		}
	}
	resolves := args.Action == "keep" || args.Action == "take"
	switch {
	case resolves && conflict == nil:
		return refuse.Invalid("the action %s needs the id of an open conflict; see: list what=conflicts", args.Action)
	case conflict != nil && (resolves || conflict.Author != t.agent):
		return t.resolve(conflict, args)
	}
	return t.write(args, conflict.GetId())
}

// write reads the key first, so that a retry neither conflicts with its own first attempt nor records a second conflict.
func (t *toolCall) write(args putArgs, supersedes uint64) error {
	deleting, value := args.Action == "delete", *cmp.Or(args.Value, new(""))
	current, err := do(t, t.c.Get, &api.GetRequest{Key: args.Key})
	switch e := current.GetEntry(); {
	case deleting && api.ReasonOf(err) == api.ReasonNotFound:
		t.out.line("Key %s is gone.", preview(args.Key))
		return nil
	case !deleting && e.GetAuthor() == t.agent && e.Value == value && e.Revision != *args.Parent:
		t.out.line("You have already written this to %s. Its next parent is %d.", preview(args.Key), e.Revision)
		return nil
	case err != nil && api.ReasonOf(err) != api.ReasonNotFound && api.ReasonOf(err) != api.ReasonForbidden:
		return err
	}
	open, err := doList(t, t.c.ListConflicts, &api.ListConflictsRequest{Key: args.Key})
	if err != nil {
		return err
	}
	for _, c := range open.Conflicts {
		if c.Author == t.agent && c.Delete == deleting && c.Proposed == value {
			supersedes = cmp.Or(supersedes, c.Id)
		}
	}
	if deleting {
		_, err = do(t, t.c.Delete, &api.DeleteRequest{Meta: t.meta(), Key: args.Key, Parent: args.Parent, Supersedes: supersedes})
		if err == nil {
			t.out.line("Key %s is gone.", preview(args.Key))
		}
		return lostWrite(err)
	}
	res, err := do(t, t.c.Put, &api.PutRequest{Meta: t.meta(), Key: args.Key, Value: value, Parent: args.Parent, Supersedes: supersedes})
	if err == nil {
		t.out.line("Wrote %s. Its next parent is %d.", preview(args.Key), res.Entry.Revision)
	}
	return lostWrite(err)
}

func lostWrite(err error) error {
	refusal := refusalIn(err)
	if refusal.GetReason() != api.ReasonConflict {
		return err
	}
	if len(refusal.Conflicts) == 0 {
		return refuse.With(api.ReasonConflict, "%s. Read the key, merge your text into it, and call put again.", refusal.Message)
	}
	id := strconv.FormatUint(refusal.Conflicts[0].Id, 10)
	return refuse.With(api.ReasonConflict, "%s. See both with read id=%s, merge them, and call put again with conflict=%[2]s.",
		refusal.Message, id)
}

func (t *toolCall) resolve(c *api.Conflict, args putArgs) error {
	req := &api.ResolveConflictRequest{ConflictId: c.Id, Parent: args.Parent}
	switch args.Action {
	case "keep":
		req.Resolution, req.Parent = api.Resolution_RESOLUTION_KEEP, nil
	case "take":
		req.Resolution = api.Resolution_RESOLUTION_TAKE
	case "write":
		req.Resolution, req.Value = api.Resolution_RESOLUTION_MERGE, *args.Value
	default:
		return refuse.Invalid("a delete cannot resolve the conflict of %s; use the action keep, and then delete", c.Author)
	}
	req.Meta = &api.Meta{LeaseId: t.lease, IdempotencyKey: keyFor(req)}
	res, err := do(t, t.c.ResolveConflict, req)
	if err == nil {
		t.out.line("Conflict %s.", conflictLine(res.Conflict))
	}
	return lostWrite(err)
}
