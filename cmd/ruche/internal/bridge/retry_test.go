package bridge_test

import (
	"strings"
	"testing"
)

func TestOnlyTheVeryNextCallIsARetry(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann")
	for _, body := range []string{"Stop", "Go", "Stop"} {
		lead.ok("send", args{"to": "Ann", "body": body}, "Sent message")
	}
	for range 2 {
		lead.ok("send", args{"to": "Ann", "body": "Stop"}, "not sent twice. If you do want another, call status first")
	}
	lead.ok("status", nil)
	lead.ok("send", args{"to": "Ann", "body": "Stop"}, "Sent message")
	if got := strings.Fields(ann.ok("read", nil).quoted()); strings.Join(got, " ") != "Stop Go Stop Stop" {
		t.Errorf("ann read %q", got)
	}
}

func TestATaskIsAssignedAgainOnceItHasEndedOrAnotherCallCameBetween(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann")
	tests := args{"subject": "Run the tests"}
	first := lead.ok("assign", tests).after("Assigned task ")
	ann.ok("take", nil)
	lead.ok("assign", tests, f("no second one. Task %d: held by ann", first))
	ann.ok("update_task", args{"id": first, "action": "complete"})
	lead.ok("assign", tests, "Assigned task")
	lead.ok("read", nil)
	lead.ok("assign", tests, "Assigned task")
	lead.ok("list", args{"what": "assigned"}, "3 in all")
}

func TestARetryIsKnownToABridgeThatHasRestarted(t *testing.T) {
	s := newSwarm(t)
	lead := s.join("lead")
	lead.assign("parse")
	last := lead.assign("print")
	s.restart("lead").ok("assign", args{"subject": "print", "body": "Do print"}, f("no second one. Task %d: ready", last))
	s.restart("lead").assign("parse")
}

func TestASecondDeclineIsReportedToo(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann")
	id := lead.assign("parse", "to", "ann")
	for range 2 {
		for range 2 {
			ann.ok("update_task", args{"id": id, "action": "decline", "text": "busy"})
		}
		if got := lead.ok("read", nil).quoted(); got != "busy\n" && got != "busy" {
			t.Fatalf("the lead read %q", got)
		}
		lead.ok("update_task", args{"id": id, "action": "requeue"}, "is ready")
	}
}
