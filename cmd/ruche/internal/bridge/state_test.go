package bridge_test

import (
	"testing"

	"github.com/ruchehq/ruche/api"
)

func TestAWriteIsSafeToRepeatAndALoserIsKeptOnce(t *testing.T) {
	s := newSwarm(t)
	ann, bob := s.join("ann"), s.join("bob")
	ann.ok("read", args{"key": "plan"}, "parent=0")
	ann.refused("put", args{"key": "plan", "value": "A"}, "parent is missing")
	ann.refused("put", args{"key": "plan", "parent": 0}, "value is missing")
	parent := ann.ok("put", args{"key": "plan", "value": "A", "parent": 0}).after("parent is ")
	ann.ok("put", args{"key": "plan", "value": "A", "parent": 0}, f("already written .* parent is %d", parent))
	var id uint64
	for range 2 {
		id = bob.refused("put", args{"key": "plan", "value": "B", "parent": 0}, "CONFLICT: .*written by ann",
			"call put again").after("conflict=")
	}
	if kept := s.conflicts(); len(kept) != 1 {
		t.Fatalf("the conflicts are %v", kept)
	}
	bob.ok("read", args{"id": id}, f("parent=%d", parent), "Refused text, written by bob .*\n> B", "Present value, written by ann .*\n> A")
	bob.refused("put", args{"key": "other", "value": "AB", "parent": parent, "conflict": id}, "not about key")
	for range 2 {
		bob.ok("put", args{"key": "plan", "value": "AB", "parent": parent, "conflict": id})
	}
	ann.refused("put", args{"key": "plan", "action": "delete", "parent": parent}, "CONFLICT")
	parent = ann.ok("read", args{"key": "plan"}, "> AB").after("parent=")
	for range 2 {
		ann.ok("put", args{"key": "plan", "action": "delete", "parent": parent}, "is gone")
	}
	if kept := s.conflicts(); len(kept) != 0 {
		t.Errorf("the conflicts are %v", kept)
	}
}

func TestAReviewerResolvesAConflictInEachWay(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann")
	s.change(&api.UpdateAgentRequest{Name: "lead", AddGrants: []*api.Grant{{Action: api.Action_ACTION_REVIEW, Pattern: "key:*"}}})
	for action, want := range map[string]string{"keep": "old", "take": "new", "write": "both"} {
		parent := lead.ok("put", args{"key": action, "value": "old", "parent": 0}).after("parent is ")
		id := ann.refused("put", args{"key": action, "value": "new", "parent": 0}).after("conflict=")
		ann.refused("put", args{"conflict": id, "action": "keep"}, "FORBIDDEN")
		settle := args{"conflict": id, "action": action, "parent": parent}
		if action == "write" {
			settle["value"] = "both"
		}
		for range 2 {
			lead.ok("put", settle, "lead resolved it")
		}
		ann.ok("read", args{"key": action}, "> "+want, "lead has resolved your conflict")
	}
}

func TestALoserThatIsNotKeptIsToldHowToGoOn(t *testing.T) {
	s := newSwarm(t)
	must(s.Operator.SetLimits(t.Context(), &api.SetLimitsRequest{Limits: &api.Limits{OpenConflicts: 1}}))(t)
	ann := s.join("ann")
	ann.refused("put", args{"key": "a", "value": "A", "parent": 1}, "conflict=")
	ann.refused("put", args{"key": "b", "value": "B", "parent": 1}, "CONFLICT: .*not kept.*Read the key", "!conflict=")
}
