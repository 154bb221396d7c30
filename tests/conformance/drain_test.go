//go:build system && unix

package conformance

import (
	"testing"

	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

// transports says for each case whether the relay acts as a proxy. Some clients make other calls through one.
var transports = map[string]bool{"direct": false, "proxy": true}

func (s *scene) connectThrough(proxy bool) *agent {
	s.Helper()
	a := s.newAgent(s.subject)
	a.relay.AsProxy.Store(proxy)
	a.connect(clientTimeout)
	return a
}

// drainAndAwaitIdle drains a worker that has a free slot, and waits until it has stopped asking for work.
func (a *agent) drainAndAwaitIdle() {
	a.Helper()
	a.awaitCalls(1, "a waiting take", isWaitingTake)
	a.drain()
	a.eventually("the worker stops taking", func() bool { return len(a.relay.Calls(isWaitingTake)) == 0 })
}

func TestADrainLetsARunningTaskFinish(t *testing.T) {
	forEachCase(t, transports, func(s *scene, proxy bool) {
		running := s.sendTask("running")
		a := s.connectThrough(proxy).work(fields{"concurrency": 2})
		r := a.nextRun(running)
		a.drainAndAwaitIdle()
		waiting := s.sendTask("waiting")

		renewals := len(a.relay.Calls(relay.Op("RenewLease")))
		a.awaitCalls(renewals+1, "renewals", relay.Op("RenewLease"))
		r.step("during the grace", 1, 5)
		r.checkNotStopped()
		a.relay.Follow(relay.Next(isFinish, loseRequest))
		r.end("complete", "in time")
		a.awaitWorker()

		// All of this must be so by the time that the worker returns, since its process may then exit.
		equal(s, "the result", running.record().Result, "in time")
		equal(s, "the state of the task that came later", waiting.record().State, pending)
		equal(s, "the leases", len(s.leases()), 0)
		equal(s, "the handlers that started during the drain", len(a.driver.Started(a.name)), 0)
	})
}

func TestADrainHandsBackWhatOutlastsTheGrace(t *testing.T) {
	forEachClient(t, func(s *scene) {
		a := s.connect().work(fields{"concurrency": 2, "grace": 0.5})
		unfinished := s.sendTask("unfinished")
		stopping := a.nextRun(unfinished)
		late := s.sendTask("late")
		finishing := a.nextRun(late)
		stopping.step("saved", "kept", 5)

		a.drain()
		stopping.awaitStop()
		finishing.awaitStop()
		stopping.end("stopped", "")
		finishing.end("complete", "just after the grace")
		a.awaitWorker()
		equal(s, "the result that came after the grace", late.record().Result, "just after the grace")
		equal(s, "the state of the unfinished task", unfinished.record().State, pending)
		equal(s, "the leases", len(s.leases()), 0)

		r := s.connect().work(nil).nextRun(unfinished)
		r.replays("saved", "kept")
		r.end("complete", "done")
		unfinished.awaitResult("done")
	})
}

func TestADrainStrandsNoTaskThatIsOnItsWay(t *testing.T) {
	forEachCase(t, transports, func(s *scene, proxy bool) {
		sent := s.sendTask("")
		a := s.connectThrough(proxy)
		a.relay.Follow(relay.Every(relay.Op("Take"), loseReply))
		a.work(nil)
		sent.await(accepted)
		a.drain()
		a.awaitWorker()
		equal(s, "the task's state", sent.record().State, pending)
	})
}
