//go:build system && unix

package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

func toQueue(body any) fields {
	return fields{"to": "queue:" + taskQueue, "body": body}
}

// passingFaults are those after which a client must send the same call again.
var passingFaults = map[string]relay.Fault{
	"lost request":   loseRequest,
	"lost reply":     loseReply,
	"bad gateway":    {BadGateway: true},
	"no coordinator": {Refuse: api.ReasonNoCoordinator},
	"unknown":        {Refuse: api.ReasonOutcomeUnknown},
	"overloaded":     {Refuse: api.ReasonOverloaded},
	"cancelled":      {Refuse: api.ReasonCallCancelled},
}

func TestACallAppliesOnceThroughPassingFaults(t *testing.T) {
	forEachCase(t, passingFaults, func(s *scene, fault relay.Fault) {
		a := s.newAgent(s.subject)
		a.relay.AsProxy.Store(fault.BadGateway)
		a.connect(clientTimeout)
		// A lost reply comes first, so that no later fault may be taken as proof that nothing happened.
		a.relay.Follow(relay.Next(isSend, loseReply, fault, fault).
			Else(relay.Next(relay.Op("Put"), fault, loseReply, fault)).
			Else(relay.Next(relay.Op("Get"), fault, fault)))

		sent := a.do("send", toQueue("once"))
		equal(s, "the messages", s.bodiesIn(taskQueue), []string{"once"})
		named := must(s.operator.GetMessage(s.ctx, &api.GetMessageRequest{MessageId: sent.Message}))(s)
		equal(s, "the message that the client named", named.Message.Body, "once")

		written := a.do("put", fields{"key": "plan", "value": "first", "parent": "0"})
		equal(s, "the revision", written.Revision, must(s.planner.Get(s.ctx, &api.GetRequest{Key: "plan"}))(s).Entry.Revision)
		equal(s, "the conflicts", s.conflicts(), nil)

		equal(s, "the value", a.get("plan"), "first")
		a.checkFaulted(8)
	})
}

func (a *agent) get(key string) any {
	a.Helper()
	return a.parse(string(a.do("get", fields{"key": key}).Value))
}

func TestARefusalIsReportedAndKeptOnce(t *testing.T) {
	forEachClient(t, func(s *scene) {
		a := s.connect()
		a.do("put", fields{"key": "plan", "value": "first", "parent": "0"})
		a.relay.Follow(relay.Next(relay.Op("Put"), loseReply))
		a.refused(a.try("put", fields{"key": "plan", "value": "second", "parent": "0"}), api.ReasonConflict)
		a.checkFaulted(1)
		equal(s, "the conflicts", s.conflicts(), []string{"second"})

		a.refused(a.try("get", fields{"key": "missing"}), api.ReasonNotFound)
	})
}

func TestAnotherClusterIsNotSentTheCallAgain(t *testing.T) {
	forEachClient(t, func(s *scene) {
		a := s.connect()
		a.relay.Follow(relay.Next(isSend, relay.Fault{Refuse: api.ReasonClusterChanged}))
		a.refused(a.try("send", toQueue("never")), api.ReasonClusterChanged)
		equal(s, "the messages", s.bodiesIn(taskQueue), nil)
	})
}

func TestAForgottenCallGetsANewIDOnlyIfThatIsSafe(t *testing.T) {
	forgotten := relay.Fault{Refuse: api.ReasonCallForgotten}
	forEachClient(t, func(s *scene) {
		a := s.connect()
		a.relay.Follow(relay.Next(isSend, forgotten))
		a.do("send", toQueue("never sent before"))
		if sends := a.relay.Calls(isSend); idOf(sends[0]) == idOf(sends[1]) {
			s.Fatal("the client sent the forgotten id again")
		}

		a.relay.Follow(relay.Next(isSend, loseReply, forgotten))
		a.refused(a.try("send", toQueue("perhaps sent")), api.ReasonOutcomeUnknown)

		keyed := toQueue("with a key")
		keyed["idempotencyKey"] = "key"
		a.relay.Follow(relay.Next(isSend, loseReply, forgotten))
		a.do("send", keyed)
		equal(s, "the messages", s.bodiesIn(taskQueue), []string{"never sent before", "perhaps sent", "with a key"})
	})
}

func TestAClientThatGivesUpSaysWhetherTheCommandMayHaveApplied(t *testing.T) {
	const timeout = 5
	type outcome struct {
		first  relay.Fault
		reason string
		bodies []string
	}
	outage := relay.Fault{Refuse: api.ReasonNoCoordinator}
	forEachCase(t, map[string]outcome{
		"lost reply": {loseReply, api.ReasonOutcomeUnknown, []string{"once"}},
		"refused":    {outage, api.ReasonNoCoordinator, nil},
	}, func(s *scene, want outcome) {
		a := s.connectWith(s.subject, timeout)
		a.relay.Follow(relay.Next(isSend, want.first).Else(relay.Every(isSend, outage)))
		a.refused(a.try("send", toQueue("once")), want.reason)
		equal(s, "the messages", s.bodiesIn(taskQueue), want.bodies)
		// With the documented backoff there are fewer than 50.
		if attempts := len(a.relay.Calls(isSend)); attempts > 200 {
			s.Fatalf("the client made %d attempts in %d seconds, so it does not back off", attempts, timeout)
		}
	})
}

func TestAnIdempotencyKeyIsPassedOn(t *testing.T) {
	forEachClient(t, func(s *scene) {
		a := s.connect()
		send := toQueue("once")
		send["idempotencyKey"] = "key"
		first := a.do("send", send)
		equal(s, "the repeat's message", a.do("send", send).Message, first.Message)
		send["body"] = "other"
		a.refused(a.try("send", send), api.ReasonKeyReused)
		equal(s, "the messages", s.bodiesIn(taskQueue), []string{"once"})
	})
}

// manySends is enough that a client must have reported some of its calls as settled.
const manySends = 80

// sendMany makes sends one after another, and returns their bodies.
func (a *agent) sendMany() (bodies []string) {
	a.Helper()
	for i := range manySends {
		bodies = append(bodies, fmt.Sprintf("other %02d", i))
		a.do("send", toQueue(bodies[i]))
	}
	return bodies
}

func TestADelayedCopyOfACallChangesNothing(t *testing.T) {
	forEachClient(t, func(s *scene) {
		a := s.connect()
		a.relay.Follow(relay.Next(isSend, loseRequest))
		a.do("send", toQueue("delayed"))
		delayed := a.relay.Calls(isSend)[0]
		must(a.relay.Resend(delayed))(s)
		others := a.sendMany()
		// A client that never settles its calls makes the cluster keep all their outcomes.
		equal(s, "the answer to a copy of a settled call", must(a.relay.Resend(delayed))(s).Reason, api.ReasonCallForgotten)
		equal(s, "the messages", s.bodiesIn(taskQueue), slices.Concat([]string{"delayed"}, others))
	})
}

func TestACallIsNotSettledWhileItWaits(t *testing.T) {
	forEachClient(t, func(s *scene) {
		a := s.connect()
		release := make(chan struct{})
		a.relay.Follow(relay.Next(isSend, relay.Fault{Hold: release, LoseReply: true}))
		slow := a.start("send", toQueue("held"))
		a.awaitCalls(1, "a held send", isHeld)
		others := a.sendMany()
		close(release)
		a.succeeds("send", slow)
		equal(s, "the messages", s.bodiesIn(taskQueue), slices.Concat([]string{"held"}, others))
	})
}
