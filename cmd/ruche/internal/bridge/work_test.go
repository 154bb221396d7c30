package bridge_test

import (
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ruchehq/ruche/api"
)

func TestEachStepOfATaskIsSafeToRepeat(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann")
	id := lead.assign("parse")
	next := lead.assign("print")
	for range 2 {
		ann.ok("take", nil, f("Task %d from lead", id), "> Do parse")
		ann.ok("take", args{"id": id}, "> Do parse")
		ann.ok("update_task", args{"id": id, "action": "progress", "text": "half"}, "held by ann")
	}
	lead.ok("list", args{"what": "ready"}, "1 in all", f("- %d ", next))
	ann.ok("claim", args{"paths": "src"})
	done := args{"id": id, "action": "complete", "text": "at abc123"}
	ann.ok("update_task", done, "completed by ann", `still hold src/\*\*. Call release`)
	ann.ok("update_task", done, "completed by ann")
	ann.refused("update_task", args{"id": id, "action": "fail"}, "ALREADY_FINISHED: .*completed by ann")
	lead.ok("status", nil, f(`Unread messages.*\n- \d+ from ann: "Task %d completed: parse"\n[^-]`, id))
	lead.ok("read", nil, "> at abc123", "!Unread messages")
	lead.ok("read", nil, "No unread messages", "completed: parse")

	ann.ok("take", nil, f("Task %d", next))
	for range 2 {
		ann.ok("update_task", args{"id": next, "action": "hand_back", "text": "tried fmt"}, "is ready")
	}
	s.join("bob").ok("take", nil, "Last progress, written by ann .*\n> tried fmt")
}

func TestARefusedTakeSaysWhoWhyAndWhatNext(t *testing.T) {
	s := newSwarm(t)
	lead, ann, bob := s.join("lead"), s.join("ann"), s.join("bob")
	first := lead.assign("first")
	second := lead.assign("second", "after", []uint64{first})
	hers := lead.assign("hers", "to", "ann")
	bob.refused("take", args{"id": second}, f("is blocked by %d. Take another", first))
	bob.refused("take", args{"id": hers}, "NOT_FOUND: nothing that bob may see")
	lead.refused("take", args{"id": hers}, "NOT_RECIPIENT: task .* is for ann")
	bob.refused("update_task", args{"id": first, "action": "complete"}, f("you do not hold .* call take id=%d", first))
	bob.ok("take", nil, `"first"`)
	ann.refused("take", args{"id": first}, "is held by bob.* ask lead", "Tasks given to you: 1, from lead; call take")
	ann.refused("update_task", args{"id": first, "action": "cancel"}, "FORBIDDEN: lead assigned")
	ann.refused("update_task", args{"id": first, "action": "decline"}, "not yours to decline")
	for range 2 {
		ann.ok("update_task", args{"id": hers, "action": "decline", "text": "busy"}, "is declined")
	}
	lead.ok("status", nil, f("Task %d, which you assigned, is declined", hers))
	lead = s.restart("lead")
	lead.ok("read", nil, f(`"Task %d declined: hers"\n.*\n> busy\z`, hers))
	// Work that came to nothing may be assigned afresh.
	if lead.assign("hers", "to", "ann") == hers {
		t.Error("the declined task was taken for a repeat")
	}
	lead.refused("assign", args{"subject": "x", "to": "anne"}, "UNKNOWN_RECIPIENT.*did you mean ann")
}

func TestACancellationComesWithTheHoldersNextReply(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann")
	id := lead.assign("parse")
	ann.ok("take", nil)
	for range 2 {
		lead.ok("update_task", args{"id": id, "action": "cancel", "text": "plan changed"}, "is cancelled")
	}
	ann.ok("put", args{"key": "k", "value": "v", "parent": 0}, f(`\ALOST: task %d "parse", at .* by lead: .*plan changed`, id))
	ann.refused("update_task", args{"id": id, "action": "progress"}, "it is cancelled", "!LOST")
}

func TestDeadWorkIsRequeued(t *testing.T) {
	s := newSwarm(t)
	lead := s.join("lead")
	token, _ := s.tokens.Load("lead")
	sent := must(s.Connect(token.(string)).Send(t.Context(), &api.SendRequest{To: []string{"queue:tasks"}, MaxAttempts: 1}))(t)
	lead.ok("status", nil)
	s.join("ann").ok("take", nil, `\(no subject\)|""`)
	s.restart("ann").ok("status", nil, "LOST.*\n.*it is now dead")
	lead.ok("wait", nil, "is dead")
	for range 2 {
		lead.ok("update_task", args{"id": sent.MessageId, "action": "requeue"}, "is ready")
	}
}

func TestFailedWorkIsRequeuedAndCancelledWorkOnlyByItsSender(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann")
	id := lead.assign("parse")
	ann.ok("take", nil)
	ann.ok("update_task", args{"id": id, "action": "fail", "text": "no"})
	lead.ok("update_task", args{"id": id, "action": "requeue"}, "is ready", "!Nothing was requeued")
	lead.ok("update_task", args{"id": id, "action": "requeue"}, "Nothing was requeued")
	lead.ok("update_task", args{"id": id, "action": "cancel"})
	ann.refused("update_task", args{"id": id, "action": "requeue"}, "FORBIDDEN: .*lead assigned it")
	lead.ok("update_task", args{"id": id, "action": "requeue"}, "is ready")
	ann.ok("take", nil)
	ann.ok("update_task", args{"id": id, "action": "complete"})
	lead.refused("update_task", args{"id": id, "action": "requeue"}, "has completed.*use assign")
}

func TestNotesKeepTheirAuthorAsATaskChangesHands(t *testing.T) {
	s := newSwarm(t)
	lead, ann, bob := s.join("lead"), s.join("ann"), s.join("bob")
	id := lead.assign("parse")
	ann.ok("take", nil)
	ann.ok("update_task", args{"id": id, "action": "hand_back", "text": "tried fmt"})
	bob.ok("take", nil, `Last progress, written by ann \(`)
	bob.ok("update_task", args{"id": id, "action": "hand_back"})
	lead.ok("take", args{"id": id}, `Last progress, written by ann \(.*\n> tried fmt`)
}

func TestAHandBackCanCarryADelay(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann")
	long, short := lead.assign("parse"), lead.assign("print")
	ann.ok("take", nil)
	ann.refused("update_task", args{"id": long, "action": "complete", "delay": 60}, "delay goes only with hand_back")
	ann.refused("update_task", args{"id": long, "action": "hand_back", "delay": 600_000}, "delay is in seconds")
	for range 2 {
		ann.ok("update_task", args{"id": long, "action": "hand_back", "delay": 630}, `is delayed for \d+m`)
	}
	ann.refused("take", args{"id": long}, "is delayed for")
	ann.ok("take", nil, f("Task %d is yours", short))
	ann.ok("update_task", args{"id": short, "action": "hand_back", "delay": 1, "text": "rate limited"})
	ann.ok("wait", nil, f("Ready work.*\n- %d ", short))
	ann.ok("take", nil, "> rate limited")
}

func TestATaskThatMustRunAloneSaysWhy(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann", ttl(2*time.Second))
	lead.ok("status", nil)
	token, _ := s.tokens.Load("lead")
	sender := s.Connect(token.(string))
	for range 2 {
		sent := must(sender.Send(t.Context(), &api.SendRequest{To: []string{"queue:tasks"}, MaxAttempts: 1}))(t)
		ann.ok("take", args{"id": sent.MessageId})
	}
	ann.ok("take", nil, "give an id to take another")
	ann.quit()
	bob := s.join("bob")
	bob.ok("wait", nil, "Ready work")
	bob.ok("take", nil, "is yours")
	bob.ok("take", nil, "was lost together with other tasks.*before you take another")
}

func TestTheAssignerReadsALateResult(t *testing.T) {
	s := newSwarm(t)
	lead, ann, bob := s.join("lead"), s.join("ann"), s.join("bob")
	id := lead.assign("parse")
	ann.ok("take", nil)
	lead.ok("update_task", args{"id": id, "action": "cancel"})
	ann.refused("update_task", args{"id": id, "action": "hand_back", "text": "notes"}, "you do not hold")
	late := ann.refused("update_task", args{"id": id, "action": "complete", "text": "at abc123"}).after("as conflict ")
	lead.ok("wait", nil, f("ann gave a result after it had lost the task; see: read id=%d", late))
	lead.ok("read", args{"id": late}, "written by ann .*\n> at abc123", f("It is for task %d", id))
	bob.refused("read", args{"id": late}, "NOT_FOUND")
	lead.ok("put", args{"conflict": late, "action": "keep"}, "lead resolved it")
}

func TestAnAgentWithFewGrantsStillWorks(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann")
	s.change(&api.UpdateAgentRequest{Name: "ann", RemoveGrants: []*api.Grant{
		{Action: api.Action_ACTION_REVIEW, Pattern: "queue:*"}, {Action: api.Action_ACTION_SEND, Pattern: "*"},
	}})
	id := lead.assign("secret")
	ann.ok("wait", nil, "1 not shown: take queue=tasks", "!secret")
	ann.ok("take", nil, "secret")
	ann.ok("update_task", args{"id": id, "action": "complete", "text": "done"}, "is completed")
	lead.ok("wait", nil, "is completed", "!Unread")
	lead.ok("read", args{"id": id}, "Result, written by ann .*\n> done")
}

func TestAWaitEndsForWhatIsNewAndHoldsUpNoOtherCall(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann")
	ann.ok("status", nil)
	waited := make(chan *mcp.CallToolResult)
	go func() {
		res, _ := ann.CallTool(t.Context(), &mcp.CallToolParams{Name: "wait", Arguments: args{"seconds": 3600}})
		waited <- res
	}()
	ann.ok("claim", args{"paths": "src"})
	lead.assign("parse")
	if text := (<-waited).Content[0].(*mcp.TextContent).Text; reply(text).after("Ready work (call take):\n- ") == 0 {
		t.Fatalf("the wait gave: %s", text)
	}
	ann.ok("wait", args{"seconds": 1}, "Nothing new in 1 s", "still ready")
	lead.ok("wait", args{"seconds": 1, "paths": "src/a.go"}, "Nothing new")
	ann.ok("release", nil)
	lead.ok("wait", args{"paths": "src/a.go"}, "No other agent claims src/a.go")
	ann.ok("send", args{"to": "group:all", "body": "hello"})
	lead.ok("wait", nil, "Unread messages: 1, from ann; call read")
}

func TestAWaitAfterATaskFindsTheWorkThatCameWithIt(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann")
	first := lead.assign("first")
	lead.assign("second")
	ann.ok("wait", nil, "first", "second")
	ann.ok("take", nil)
	ann.ok("update_task", args{"id": first, "action": "complete"})
	ann.ok("wait", nil, "second")

	ann.ok("take", args{"queue": "queue:Review"}, "No task is ready")
	lead.assign("third", "to", "queue:review")
	ann.ok("wait", nil, "take queue=review")
	lead.refused("assign", args{"subject": "x", "to": "group:all"}, "whoever is free")
}
