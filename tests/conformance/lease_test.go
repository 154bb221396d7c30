//go:build system && unix

package conformance

import (
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

// shortTTL is in seconds. It is for the scenarios that wait a lease out, and leaves a busy machine time to renew.
const shortTTL = 8

func TestRenewalsKeepATaskPastItsTTL(t *testing.T) {
	// A client rightly stops its handler if no renewal succeeds for a TTL. So this one must outlast the lost renewal, and an
	// election that a busy machine causes. It is in seconds.
	const ttl = 20
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connect().work(fields{"ttl": ttl})
		r := a.nextRun(sent)
		// A client that waits for the answer to one renewal before it sends the next loses the lease.
		a.relay.Follow(relay.Next(isRenewal, silence))
		started := time.Now()
		a.awaitCalls(1, "a renewal after the first TTL", func(call relay.Call) bool {
			return isRenewal(call) && call.Response != nil && call.Time.Sub(started).Seconds() > ttl
		})
		r.checkNotStopped()
		r.end("complete", "done")
		sent.awaitResult("done")
	})
}

func TestALapsedLeaseStopsTheHandlerAndFencesItsResult(t *testing.T) {
	forEachClient(t, func(s *scene) {
		sent := s.send(&api.SendRequest{MaxAttempts: 2})
		cutOff := s.connect().work(fields{"ttl": shortTTL})
		late := cutOff.nextRun(sent)
		late.step("saved", "kept", 5)
		cutOff.relay.Follow(relay.Every(relay.Any, loseRequest))
		// No node can tell the client anything, so it must go by its own clock.
		late.awaitStop()

		other := s.connect().work(nil)
		r := other.nextRun(sent)
		r.replays("saved", "kept")
		r.end("complete", "in time")
		sent.awaitResult("in time")
		other.drain()
		other.awaitWorker()

		cutOff.relay.Follow(nil)
		late.end("complete", "too late")
		next := s.sendTask("next")
		cutOff.nextRun(next).end("complete", "recovered")
		next.awaitResult("recovered")

		s.eventually("the late result is kept for review", func() bool { return len(s.conflicts()) > 0 })
		equal(s, "the conflicts", s.conflicts(), []string{"too late"})
		equal(s, "the result", sent.record().Result, "in time")
		equal(s, "the usage", s.tokensUsed(), 5)
	})
}

// A client that counts from the reply would stop the handler half a TTL after the cluster has given its task to another.
func TestATTLCountsFromWhenTheRenewalWasSent(t *testing.T) {
	const ttl = 12 * time.Second
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connect().work(fields{"ttl": ttl.Seconds()})
		r := a.nextRun(sent)
		release := make(chan struct{})
		a.relay.Follow(relay.Next(isRenewal, relay.Fault{Hold: release}).Else(relay.Every(isRenewal, silence)))
		renewed := a.awaitCalls(1, "a held renewal", isHeld)[0].Time
		time.AfterFunc(time.Until(renewed.Add(ttl/2)), func() { close(release) })

		r.awaitStop()
		// All of the allowance is for a busy machine.
		if over := time.Since(renewed) - ttl; over > ttl*2/5 {
			s.Fatalf("the handler was told to stop %v after its lease had run out", over)
		}
		a.relay.Follow(nil)
		r.end("stopped", "")
	})
}

func TestWorkIsHandedBackIfItsLeaseSurvivesALapse(t *testing.T) {
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connect().work(fields{"ttl": shortTTL})
		r := a.nextRun(sent)
		// The cluster gets every renewal, and the client hears of none.
		a.relay.Follow(relay.Every(isRenewal, relay.Fault{Hold: silence.Hold}))
		r.awaitStop()
		a.relay.Follow(nil)
		r.end("stopped", "")
		a.nextRun(sent).end("complete", "done")
		sent.awaitResult("done")
	})
}

func TestATaskThatTheWorkerNeverHeardOfIsHandedBack(t *testing.T) {
	forEachClient(t, func(s *scene) {
		orphan := s.sendTask("orphan")
		a := s.connect()
		// The take applies, and the client never learns its outcome. Only a renewal shows that the lease holds the task.
		a.relay.Follow(relay.Next(relay.Op("Take"), loseReply, relay.Fault{Refuse: api.ReasonCallForgotten}))
		a.work(nil)
		// The client cannot tell that from a task which a waiting take is about to return, so another task ends that take.
		a.awaitCalls(3, "takes", relay.Op("Take"))
		other := s.sendTask("other")
		r := a.anyRun()
		if r.Delivery == other.deliveryID {
			// With its only slot in use, the worker has no take waiting.
			orphan.await(pending)
		}
		r.end("complete", "done")
		a.anyRun().end("complete", "done")
		orphan.awaitResult("done")
		other.awaitResult("done")
	})
}
