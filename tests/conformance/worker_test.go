//go:build system && unix

package conformance

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

func TestEachEndOfAHandlerHasItsOutcome(t *testing.T) {
	states := map[string]api.DeliveryState{"complete": completed, "fail": failed, "error": dead}
	forEachClient(t, func(s *scene) {
		a := s.connect().work(nil)
		for how, state := range states {
			sent := s.sendTask("to " + how)
			r := a.nextRun(sent)
			equal(s, "the body", r.Body, "to "+how)
			r.end(how, "the reason")
			if result := sent.await(state).Result; !strings.Contains(result, "the reason") {
				s.Fatalf("after %q, the result is %q", how, result)
			}
		}

		retried := s.send(&api.SendRequest{MaxAttempts: 2})
		a.nextRun(retried).end("error", "not yet")
		a.nextRun(retried).end("handBack", "")
		a.nextRun(retried).end("complete", "at last")
		retried.awaitResult("at last")
	})
}

func TestAWorkerKeepsToItsConcurrency(t *testing.T) {
	const concurrency, tasks = 3, 7
	forEachClient(t, func(s *scene) {
		sent := map[uint64]task{}
		for range tasks {
			each := s.sendTask("")
			sent[each.deliveryID] = each
		}
		a := s.connect().work(fields{"concurrency": concurrency})
		var running []run
		for started := 0; started < tasks || len(running) > 0; running = running[1:] {
			for ; started < tasks && len(running) < concurrency; started++ {
				running = append(running, a.anyRun())
			}
			equal(s, "the tasks that the worker holds", int(s.leases()[0].Work), len(running))
			running[0].end("complete", "done")
			sent[running[0].Delivery].awaitResult("done")
		}
	})
}

func TestALostReplyToATakeLosesNoTask(t *testing.T) {
	forEachClient(t, func(s *scene) {
		first, second := s.sendTask("first"), s.sendTask("second")
		a := s.connect()
		a.relay.Follow(relay.Next(relay.Op("OpenLease"), loseReply).Else(relay.Next(relay.Op("Take"), loseReply, loseReply)))
		r := a.work(nil).nextRun(first)
		a.checkFaulted(3)
		equal(s, "the state of the second task", second.record().State, pending)
		r.end("complete", "done")
		equal(s, "the attempt that completed", first.await(completed).Attempt, 1)
		a.nextRun(second).end("complete", "done")
	})
}

func TestALostReplyToAFinishAppliesItOnce(t *testing.T) {
	forEachClient(t, func(s *scene) {
		first, second, third := s.sendTask("first"), s.sendTask("second"), s.sendTask("third")
		a := s.connect().work(nil)
		r := a.nextRun(first)
		// The reply may also hold the next task.
		a.relay.Follow(relay.Next(isFinish, loseReply, loseRequest))
		r.end("complete", "one")
		r = a.nextRun(second)

		a.relay.Follow(relay.Next(isFinish, loseReply, loseRequest))
		r.do("end", fields{"how": "complete", "result": "two", "followUp": fields{"to": "queue:" + childQueue, "body": "next"}})
		a.nextRun(third).end("complete", "three")

		first.awaitResult("one")
		second.awaitResult("two")
		a.checkFaulted(4)
		equal(s, "the attempt of the task after a lost reply", second.record().Attempt, 1)
		equal(s, "the follow-ups", s.bodiesIn(childQueue), []string{"next"})
		equal(s, "the conflicts", s.conflicts(), nil)
	})
}

func TestAResultOutlastsTheClientsTimeout(t *testing.T) {
	const timeout = 3
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connectWith(s.subject, timeout).work(nil)
		r := a.nextRun(sent)
		a.relay.Follow(relay.Next(isFinish, loseRequest).Else(relay.Every(isFinish, relay.Fault{Refuse: api.ReasonNoCoordinator})))
		r.end("complete", "paid for")
		// A client may make two calls without persisting: a Commit that also takes, and then a Finish.
		a.awaitRetriesFor(2*timeout+2, isFinish)
		a.relay.Follow(nil)
		sent.awaitResult("paid for")
	})
}

// awaitRetriesFor waits until the calls that match span so many seconds.
func (a *agent) awaitRetriesFor(seconds float64, match relay.Match) {
	a.Helper()
	a.eventually("the client has kept trying past its timeout", func() bool {
		calls := a.relay.Calls(match)
		return len(calls) > 0 && calls[len(calls)-1].Time.Sub(calls[0].Time).Seconds() > seconds
	})
}

func TestAnOversizedResultStrandsNoTask(t *testing.T) {
	forEachClient(t, func(s *scene) {
		sent := s.send(&api.SendRequest{MaxAttempts: 5})
		a := s.connect().work(nil)
		a.nextRun(sent).end("complete", "the start"+strings.Repeat("🐝", 300_000))
		if result := sent.await(dead).Result; !strings.Contains(result, "the start🐝") {
			s.Fatalf("the start of the result was not kept: %.200s", result)
		}
	})
}

func TestAnAttemptThatTimesOutIsStoppedAndRetried(t *testing.T) {
	forEachClient(t, func(s *scene) {
		a := s.connect().work(nil)
		a.awaitCalls(1, "a waiting take", isWaitingTake)
		// With no answer to its renewals, the client must go by its own clock.
		a.relay.Follow(relay.Every(isRenewal, silence))
		sent := s.send(&api.SendRequest{MaxAttempts: 2, AttemptTimeout: durationpb.New(5 * time.Second)})
		for range 2 {
			r := a.nextRun(sent)
			r.awaitStop()
			r.end("stopped", "")
		}
		sent.await(dead)
	})
}

func TestCancellationStopsOnlyItsHandler(t *testing.T) {
	forEachClient(t, func(s *scene) {
		a := s.connect().work(fields{"concurrency": 2})
		doomed := s.sendTask("doomed")
		stopping := a.nextRun(doomed)
		spared := s.sendTask("spared")
		going := a.nextRun(spared)

		must(s.planner.Cancel(s.ctx, &api.CancelRequest{MessageId: doomed.messageID}))(s)
		stopping.awaitStop()
		stopping.end("stopped", "")
		next := s.sendTask("next")
		a.nextRun(next).end("complete", "done")

		going.checkNotStopped()
		going.end("complete", "done")
		spared.awaitResult("done")
		equal(s, "the state of the cancelled task", doomed.record().State, cancelled)
		equal(s, "the conflicts", s.conflicts(), nil)
	})
}
