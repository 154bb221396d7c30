//go:build system && unix

package conformance

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

func TestADurableHandlerDoesEachThingOnce(t *testing.T) {
	type network struct {
		proxy bool
		rule  func() relay.Rule
	}
	forEachCase(t, map[string]network{
		"no faults":            {false, func() relay.Rule { return nil }},
		"lost replies":         {false, loseFirstReplies},
		"lost through a proxy": {true, loseFirstReplies},
		"repeated calls":       {false, repeatCommands},
	}, func(s *scene, n network) {
		a := s.connectThrough(n.proxy)
		a.relay.Follow(n.rule())
		a.work(nil)
		s.research(func() *agent { return a })
	})
}

// Each client takes turns with each other, and with itself.
func TestADurableHandlerMovesBetweenWorkers(t *testing.T) {
	cases := map[string]*subject{}
	for _, partner := range slices.Concat(partners, subjects) {
		cases["with "+partner.name] = partner
	}
	forEachCase(t, cases, func(s *scene, partner *subject) {
		turns := []*subject{s.subject, partner}
		var worker *agent
		s.research(func() *agent {
			if worker != nil {
				worker.drain()
				worker.awaitWorker()
			}
			worker = s.connectWith(turns[s.agents%2], clientTimeout).work(nil)
			return worker
		})
	})
}

// The values of the research task. They differ from what a careless encoder would make of them.
const (
	outline  = `{"topics": ["bees <&> \"wasps\"", "🐝 é \u2028"], "depth": 2.5, "count": 9007199254740991, "more": null, "done": false}`
	question = "Publish this? 🐝\nIt is the second draft."
	draft    = "Bees are fine."
)

// research runs a task through five runs of its handler. Before each, while the queue is paused, it asks which worker is to do it.
func (s *scene) research(nextWorker func() *agent) {
	input := someBytes()
	upload := must(s.planner.Upload(s.ctx, "input.bin", bytes.NewReader(input)))(s)
	sent := s.send(&api.SendRequest{Body: "bees", MaxAttempts: 1, Attachments: []*api.Attachment{upload.Attachment}})

	sleep := fields{"name": "nap", "seconds": 0.2}
	call := fields{"queue": childQueue, "body": "search 🐝"}
	gather := fields{"queue": childQueue, "bodies": []string{"read", "read", "search 🐝"}}
	ask := fields{"to": "planner", "question": question, "about": draft}
	// Each run replays what came before, and then does something new.
	replay := func(waits int) run {
		a := nextWorker()
		s.pauseQueue(false)
		r := a.nextRun(sent)
		s.pauseQueue(true)
		r.do("write", fields{"text": fmt.Sprintf("run %d 🐝\n", waits+1)})
		if waits >= 1 {
			r.replays("outline", s.parse(outline))
			r.replays("outline", nil)
			r.do("sleep", sleep)
		}
		if waits >= 2 {
			equal(s, "the child's result", r.do("call", call).Result, "found")
		}
		if waits >= 3 {
			r.replays("nap", "a step may share a sleep's name")
			equal(s, "the children's results", r.do("gather", gather).Results, []string{"one", "two", "three"})
		}
		return r
	}

	r := replay(0)
	equal(s, "the attachment that was read", digestOf(r.do("read", nil).Data), digestOf(input))
	r.runs("outline", s.parse(outline), 100)
	r.runs("outline", nil, 20)
	r.leaves("sleep", sleep)
	sent.await(suspended, pending)
	memos := sent.memos()
	equal(s, "the memos' names", slices.Sorted(maps.Keys(memos)), []string{"sleep:nap", "step:outline", "step:outline#2"})
	equal(s, "the step's memo", s.parse(memos["step:outline"]), s.parse(outline))

	replay(1).leaves("call", call)
	sent.await(suspended)
	s.completeChild(childQueue, "found")

	r = replay(2)
	r.runs("nap", "a step may share a sleep's name", 3)
	r.leaves("gather", gather)
	sent.await(suspended)
	for _, result := range []string{"one", "two", "three"} {
		s.completeChild(childQueue, result)
	}

	replay(3).leaves("ask", ask)
	sent.await(suspended)
	asked := s.completeChild("", "yes")
	equal(s, "the question's subject", asked.Subject, "Publish this? 🐝")
	equal(s, "the question's body", asked.Body, question+"\n\n"+draft)

	r = replay(4)
	equal(s, "the answer", r.do("ask", ask).Result, "yes")
	report := someBytes()
	r.do("attach", fields{"name": "report.bin", "data": report})
	r.do("end", fields{"how": "complete", "result": "published", "followUp": fields{"to": "queue:" + childQueue, "body": "announce"}})
	sent.awaitResult("published")

	search, read := childName("queue:"+childQueue, "search 🐝"), childName("queue:"+childQueue, "read")
	equal(s, "the children's names", sent.childNames(), []string{search, read, read + "#2", search + "#2", childName("planner", asked.Body)})
	equal(s, "the messages", s.bodiesIn(childQueue), []string{"announce", "read", "read", "search 🐝", "search 🐝"})
	equal(s, "the usage", s.tokensUsed(), 123)
	equal(s, "the output", sent.output(), "run 1 🐝\nrun 2 🐝\nrun 3 🐝\nrun 4 🐝\nrun 5 🐝\n")
	equal(s, "the conflicts", s.conflicts(), nil)
	s.checkFile(sent.record().ResultAttachments, "report.bin", report)
	downloaded := r.agent.do("download", fields{"message": decimal(sent.messageID)})
	equal(s, "the attachment that was downloaded", digestOf(downloaded.Data), digestOf(report))
}

// childName is written from the protocol's page, and not shared with the Go client, so that it checks that client too.
func childName(to, body string) string {
	sum := sha256.Sum256([]byte(to + "\x00" + body))
	return fmt.Sprintf("call-%x", sum[:8])
}

// runs makes a step that has not been saved.
func (r run) runs(name string, value any, tokens int) {
	r.agent.Helper()
	ran, returned := r.step(name, value, tokens)
	equal(r.agent.scene, "whether the new step "+name+" ran", ran, true)
	equal(r.agent.scene, "the value of the new step "+name, returned, value)
}

// replays makes a step that has been saved with this value.
func (r run) replays(name string, saved any) {
	r.agent.Helper()
	ran, returned := r.step(name, "another value", 1000)
	equal(r.agent.scene, "whether the saved step "+name+" ran", ran, false)
	equal(r.agent.scene, "the value of the saved step "+name, returned, saved)
}

// If the repeat were saved as fetch#2, a run in which the first call succeeds would give its value to the next item.
func TestAStepStopsTheRunIfOneOfItsNameHasFailed(t *testing.T) {
	forEachClient(t, func(s *scene) {
		sent := s.send(&api.SendRequest{MaxAttempts: 2, Backoff: durationpb.New(time.Millisecond)})
		a := s.connect().work(nil)
		failing := fields{"name": "fetch", "value": nil, "tokens": 10, "error": "the site is down", "catch": true}
		repeat := fields{"name": "fetch", "value": "repeat", "tokens": 1000, "catch": true}

		r := a.nextRun(sent)
		r.runs("fetch", "a", 1)
		r.leaves("step", failing)
		r.runs("fallback", "another name is not affected", 100)
		r.leaves("step", repeat)
		r.leaves("step", fields{"name": "later", "value": 1, "tokens": 1000, "catch": true})
		r.leaves("call", fields{"queue": childQueue, "body": "later", "catch": true})
		r.end("complete", "swallowed")

		r = a.nextRun(sent)
		r.replays("fetch", "a")
		r.leaves("step", failing)
		r.leaves("step", repeat)
		r.end("fail", "swallowed")

		reason := sent.await(api.DeliveryState_DELIVERY_STATE_DEAD).Result
		for _, part := range []string{"fetch", "the site is down", "retry inside the step, or give each call its own name"} {
			if !strings.Contains(reason, part) {
				s.Fatalf("the reason %q does not say %q", reason, part)
			}
		}
		equal(s, "the memos' names", slices.Sorted(maps.Keys(sent.memos())), []string{"step:fallback", "step:fetch"})
		equal(s, "the children's names", sent.childNames(), nil)
		equal(s, "the usage", s.tokensUsed(), 121)
	})
}

func TestASuspensionStandsIfAFailedStepIsThenRepeated(t *testing.T) {
	forEachClient(t, func(s *scene) {
		sent := s.send(&api.SendRequest{MaxAttempts: 1})
		r := s.connect().work(nil).nextRun(sent)
		r.leaves("step", fields{"name": "fetch", "value": nil, "tokens": 1, "error": "the site is down", "catch": true})
		r.leaves("call", fields{"queue": childQueue, "body": "child", "catch": true})
		r.leaves("step", fields{"name": "fetch", "value": 1, "tokens": 1})
		sent.await(suspended)
	})
}

func TestAStepOutlastsTheClientsTimeout(t *testing.T) {
	const timeout = 3
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connectWith(s.subject, timeout).work(nil)
		r := a.nextRun(sent)
		a.relay.Follow(relay.Next(isProgress, loseReply).Else(relay.Every(isProgress, relay.Fault{Refuse: api.ReasonNoCoordinator})))
		saving := r.start("step", fields{"name": "paid", "value": 1, "tokens": 50})
		a.awaitRetriesFor(timeout+1, isProgress)
		a.relay.Follow(nil)
		a.succeeds("step", saving)
		r.end("complete", "done")
		sent.awaitResult("done")
		equal(s, "the usage", s.tokensUsed(), 50)
	})
}

// The cluster counts the usage of a step that it refuses as late, so the client must not report that again.
func TestTheUsageOfALateStepIsCountedOnce(t *testing.T) {
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connect().work(nil)
		r := a.nextRun(sent)
		a.relay.Follow(relay.Every(isProgress, relay.Fault{Refuse: api.ReasonOverloaded}))
		saving := r.start("step", fields{"name": "late", "value": 1, "tokens": 50})
		a.awaitCalls(1, "an attempt to save the step", isProgress)
		must(s.planner.Cancel(s.ctx, &api.CancelRequest{MessageId: sent.messageID}))(s)
		a.relay.Follow(nil)
		if a.wait("step", saving).Error == nil {
			s.Fatal("the step returned, although it was not saved")
		}
		a.drain()
		a.awaitWorker()
		equal(s, "the usage", s.tokensUsed(), 50)
	})
}

func TestSavedWorkThatOneReplyCannotHoldIsReplayed(t *testing.T) {
	const count = 6
	large := func(i int) string { return fmt.Sprint(i, strings.Repeat("x", 900<<10)) }
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connect().work(nil)
		gather := fields{"queue": childQueue, "bodies": slices.Repeat([]string{"same"}, count)}
		r := a.nextRun(sent)
		for i := range count {
			r.runs("large", large(i), 1)
		}
		r.leaves("gather", gather)
		sent.await(suspended)
		var results []string
		for i := range count {
			results = append(results, large(i))
			s.completeChild(childQueue, results[i])
		}

		r = a.nextRun(sent)
		for i := range count {
			r.replays("large", large(i))
		}
		equal(s, "the children's results", r.do("gather", gather).Results, results)
		r.end("complete", "done")
		sent.awaitResult("done")
		a.awaitCalls(1, "a further page of memos", relay.Op("ListMemos"))
	})
}

func TestAChildThatFailsFailsItsCaller(t *testing.T) {
	type ending struct {
		outcome api.Outcome
		state   api.DeliveryState
	}
	forEachCase(t, map[string]ending{
		"failed": {api.Outcome_OUTCOME_FAILED, failed},
		"dead":   {api.Outcome_OUTCOME_DEAD, dead},
	}, func(s *scene, want ending) {
		sent := s.send(&api.SendRequest{MaxAttempts: 5})
		a := s.connect().work(nil)
		call := fields{"queue": childQueue, "body": "doomed"}
		a.nextRun(sent).leaves("call", call)
		sent.await(suspended)
		child := must(s.planner.Take(s.ctx, &api.TakeRequest{Queue: childQueue}))(s).Deliveries[0]
		must(s.planner.Finish(s.ctx, &api.FinishRequest{DeliveryId: child.Id, Fence: child.Fence, Outcome: want.outcome, Result: "no bees"}))(s)

		a.nextRun(sent).leaves("call", call)
		if result := sent.await(want.state).Result; !strings.Contains(result, "no bees") {
			s.Fatalf("the result does not say why the child ended: %q", result)
		}
	})
}

func TestAHandlerThatKeepsAskingForOtherChildrenIsDead(t *testing.T) {
	const maxDivergedRuns = 10
	forEachClient(t, func(s *scene) {
		sent := s.send(&api.SendRequest{MaxAttempts: 5})
		a := s.connect().work(nil)
		want := map[string]string{}
		for attempt := 1; attempt <= maxDivergedRuns; attempt++ {
			a.nextRun(sent).leaves("call", fields{"queue": childQueue, "body": fmt.Sprint("child ", attempt)})
			sent.await(suspended)
			s.completeChild(childQueue, "done")
			if attempt > 1 {
				want[fmt.Sprint("diverged:", attempt)] = fmt.Sprint(attempt - 1)
			}
		}
		a.nextRun(sent).leaves("call", fields{"queue": childQueue, "body": "one too many"})
		sent.await(dead)
		equal(s, "the memos", sent.memos(), want)
		equal(s, "the children", len(sent.childNames()), maxDivergedRuns)
	})
}
