//go:build system && unix

package conformance

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

// broken has half of a surrogate pair, as when a model's text is cut in the middle of an emoji.
var broken = json.RawMessage(`"before \ud83d after 🐝"`)

// checkMended ends the scenario unless a text has what was whole in broken. A client may replace the half or escape it.
func (s *scene) checkMended(what, text string) {
	s.Helper()
	if !strings.Contains(text, "before ") || !strings.Contains(text, " after 🐝") {
		s.Fatalf("%s is %q", what, text)
	}
}

func TestABrokenSurrogatePairInAnOutcomeIsMended(t *testing.T) {
	states := map[string]api.DeliveryState{"complete": completed, "fail": failed, "error": dead}
	forEachClient(t, func(s *scene) {
		a := s.connect().work(nil)
		for how, state := range states {
			sent := s.sendTask("")
			r := a.nextRun(sent)
			r.do("write", fields{"text": broken})
			r.end(how, broken)
			s.checkMended("the result after "+how, sent.await(state).Result)
			s.checkMended("the output", sent.output())
		}
	})
}

func TestAStepWithABrokenSurrogatePairReplaysAsItRan(t *testing.T) {
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connect().work(nil)
		r := a.nextRun(sent)
		_, first := r.step("cut", broken, 1)
		text, _ := first.(string)
		s.checkMended("the step's value", text)
		r.end("handBack", "")
		r = a.nextRun(sent)
		r.replays("cut", first)
		r.end("complete", "done")
		sent.awaitResult("done")
	})
}

// A client may mend such a message or refuse it. If it refuses, the task must end, since another attempt would do the same.
func TestAMessageWithABrokenSurrogatePairStrandsNoTask(t *testing.T) {
	forEachClient(t, func(s *scene) {
		a := s.connect().work(nil)
		parent := s.send(&api.SendRequest{MaxAttempts: 5})
		call := fields{"queue": childQueue, "body": broken}
		a.nextRun(parent).leaves("call", call)
		if parent.await(suspended, dead).State == suspended {
			s.checkMended("the child's body", s.completeChild(childQueue, "found").Body)
			r := a.nextRun(parent)
			equal(s, "the child's result", r.do("call", call).Result, "found")
			r.end("complete", "done")
			parent.awaitResult("done")
		}

		sender := s.send(&api.SendRequest{MaxAttempts: 5})
		a.nextRun(sender).do("end", fields{"how": "complete", "result": "paid for", "followUp": fields{"to": "planner", "body": broken}})
		if result := sender.await(completed, dead).Result; !strings.Contains(result, "paid for") {
			s.Fatalf("the result was lost: %q", result)
		}

		if reply := a.try("send", fields{"to": "planner", "body": broken}); reply.Error != nil {
			a.refused(reply, api.ReasonInvalid)
		}
	})
}

func TestOutputArrivesWholeAndOnce(t *testing.T) {
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connect().work(nil)
		r := a.nextRun(sent)
		a.relay.Follow(loseFirstReplies())
		following := a.start("follow", fields{"delivery": decimal(sent.deliveryID)})

		// Output is live: it arrives while the handler runs, with no flush.
		r.do("write", fields{"text": "é"})
		s.eventually("the first output arrives", func() bool { return sent.record().OutputBytes > 0 })
		// This is more than one append can hold. Its characters straddle every limit in bytes or in UTF-16 units that is a power of two.
		long := "x" + strings.Repeat("🐝", 300_000)
		r.do("write", fields{"text": long})
		r.do("write", fields{"text": "the end"})
		r.end("complete", "done")

		sent.awaitResult("done")
		want := digestOf([]byte("é" + long + "the end"))
		equal(s, "the digest of the output", digestOf([]byte(sent.output())), want)
		equal(s, "the digest of the output that was followed", digestOf([]byte(a.succeeds("follow", following).Text)), want)
		a.checkFaulted(3)
	})
}

func TestOutputOutlastsTheClientsTimeout(t *testing.T) {
	const timeout = 3
	isAppend := relay.Op("AppendOutput")
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connectWith(s.subject, timeout).work(nil)
		r := a.nextRun(sent)
		// The append applies, and its call ends with no outcome. Only its offset makes a new call safe.
		a.relay.Follow(relay.Next(isAppend, loseReply).Else(relay.Every(isAppend, relay.Fault{Refuse: api.ReasonNoCoordinator})))
		r.do("write", fields{"text": "once, "})
		a.awaitRetriesFor(timeout+1, isAppend)
		a.relay.Follow(nil)
		r.do("write", fields{"text": "and the rest"})
		r.end("complete", "done")
		sent.awaitResult("done")
		equal(s, "the output", sent.output(), "once, and the rest")
	})
}

func TestAQuestionsSubjectIsCutBetweenCharacters(t *testing.T) {
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connect().work(nil)
		long := "x" + strings.Repeat("🐝", 400)
		a.nextRun(sent).leaves("ask", fields{"to": "planner", "question": long, "about": ""})
		sent.await(suspended)
		s.pauseQueue(true)
		asked := s.completeChild("", "yes")
		equal(s, "the subject", asked.Subject, "x"+strings.Repeat("🐝", 29))
		equal(s, "the body", asked.Body, long)
	})
}
