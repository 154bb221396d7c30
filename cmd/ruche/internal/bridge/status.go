package bridge

import (
	"slices"

	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

// pageItems bounds a page of a list.
const pageItems = 30

// section is a titled list of previews.
type section struct {
	// what is the argument of the list tool that shows the whole section.
	title, what string
	items       []string
	// partial is set if the cluster has more than was gathered.
	partial bool
}

func (t *toolCall) status(struct{}) error {
	var sections []section
	for _, build := range []func() (section, error){
		t.heldTasks, t.ownClaims, t.recentLosses, t.unreadMessages, t.readyWork, t.openAssigned, t.otherAgents, t.othersClaims,
		t.conflicts, t.pendingRequests,
	} {
		s, err := build()
		if err != nil {
			return err
		}
		sections = append(sections, s)
	}
	t.showedInbox = true
	t.out.line("You are %s, in swarm %s.", clip(t.agent, previewBytes), clip(t.swarm, previewBytes))
	if len(t.holdings) == 0 {
		t.out.line("You hold no task and no claim.")
	}
	t.out.sections(sections, statusBytes-t.out.Len())
	return nil
}

// sections adds one item of each section in turn until the room is used, so that one long list cannot crowd out the others.
func (r *reply) sections(all []section, room int) {
	all = slices.DeleteFunc(all, func(s section) bool { return len(s.items) == 0 })
	shown := make([]int, len(all))
	render := func() string {
		var out reply
		for i, s := range all {
			out.line("%s:", s.title)
			for _, item := range s.items[:shown[i]] {
				out.item(item)
			}
			if left := len(s.items) - shown[i]; left > 0 {
				out.line("- %d more: list what=%s", left, s.what)
			}
		}
		return out.String()
	}
	for grew := true; grew; {
		grew = false
		for i, s := range all {
			if shown[i] == len(s.items) {
				continue
			}
			shown[i]++
			if len(render()) > room {
				shown[i]--
			} else {
				grew = true
			}
		}
	}
	r.WriteString(render())
}

func (r *reply) item(text string) {
	r.line("- %s", clip(output.Escape(text, ""), lineBytes-itemBytes))
}

type listArgs struct {
	What   string `arg:"what,required" enum:"tasks ready assigned messages claims lost agents keys conflicts requests" doc:"tasks: those that you hold."`
	Prefix string `arg:"prefix" doc:"Only keys that begin so."`
	Offset uint64 `arg:"offset" doc:"How many to skip."`
}

func (t *toolCall) list(args listArgs) error {
	if args.Prefix != "" && args.What != "keys" {
		return refuse.Invalid("prefix goes only with what=keys")
	}
	s, err := map[string]func() (section, error){
		"tasks": t.heldTasks, "ready": t.readyWork, "assigned": t.allAssigned, "messages": t.allMessages, "claims": t.allClaims,
		"lost": t.recentLosses, "agents": t.otherAgents, "conflicts": t.conflicts, "requests": t.allRequests,
		"keys": func() (section, error) { return t.keys(args.Prefix) },
	}[args.What]()
	if err != nil {
		return err
	}
	from := int(min(args.Offset, uint64(len(s.items))))
	t.out.line("%s: %d in all.", s.title, len(s.items))
	for i, item := range s.items[from:] {
		if i == pageItems || t.out.Len() > pageBytes {
			t.out.line("- %d more: the same call with offset=%d", len(s.items)-from-i, from+i)
			return nil
		}
		t.out.item(item)
	}
	if s.partial {
		t.out.line("There are too many to list here. A longer prefix narrows keys, and the ruche command lists everything.")
	}
	return nil
}
