//go:build system && unix

package conformance

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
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
