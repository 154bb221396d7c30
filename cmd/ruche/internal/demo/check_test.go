package demo

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
)

// cleanRun is the evidence of a demo in which all went well. Task t is at t-1 in each list.
func cleanRun() *evidence {
	e := &evidence{epochBefore: 2, status: &api.GetStatusResponse{Epoch: 3}}
	for _, name := range nodeNames {
		e.status.Nodes = append(e.status.Nodes, &api.Node{Name: name, Voter: true, Healthy: true})
	}
	for t := task(1); t <= taskCount; t++ {
		id, result := uint64(t), t.solve()
		d := &api.Delivery{State: api.DeliveryState_DELIVERY_STATE_COMPLETED, Attempt: 1, Fence: 1000 + id, Result: result}
		if t == interruptedTask {
			d.Attempt, d.History = 2, []*api.Attempt{{Number: 1, Instance: firstInstance, Fence: 999}}
		}
		e.messages = append(e.messages, &api.GetMessageResponse{
			Message: &api.Message{Id: id, Subject: t.subject()}, Deliveries: []*api.Delivery{d},
		})
		e.effects = append(e.effects, &api.Entry{Key: t.effectKey(d.Fence), Value: result})
		e.events = append(e.events, &api.Event{Type: api.EventType_EVENT_TYPE_DELIVERY_CHANGED, State: d.State, MessageId: id})
	}
	return e
}

func TestACleanRunPasses(t *testing.T) {
	var out strings.Builder
	result, err := report(newScreen(&out), cleanRun())
	if err != nil || result.Primes != 78498 || strings.Contains(out.String(), "FAILED") {
		t.Fatalf("got %+v and error %v, want 78498 primes:\n%s", result, err, &out)
	}
}

func TestEachFaultFailsTheDemo(t *testing.T) {
	const at = 6 // task 7
	for want, spoil := range map[string]func(e *evidence){
		// Missing.
		"task 7 is accepted, not completed": func(e *evidence) {
			e.messages[at].Deliveries[0].State = api.DeliveryState_DELIVERY_STATE_ACCEPTED
		},
		"task 7 has 0 deliveries":        func(e *evidence) { e.messages = slices.Delete(e.messages, at, at+1) },
		"task 7 has 0 effects":           func(e *evidence) { e.effects = slices.Delete(e.effects, at, at+1) },
		"task 7 has 0 completion events": func(e *evidence) { e.events = slices.Delete(e.events, at, at+1) },
		// Doubled.
		"task 7 has 2 deliveries":        func(e *evidence) { e.messages = append(e.messages, proto.CloneOf(e.messages[at])) },
		"task 7 has 2 completion events": func(e *evidence) { e.events = append(e.events, e.events[at]) },
		"task 7 has 2 effects": func(e *evidence) {
			e.effects = append(e.effects, &api.Entry{Key: task(7).effectKey(5000), Value: e.effects[at].Value})
		},
		// One doubled and one missing, so that the total is right.
		"task 1 has 2 completion events": func(e *evidence) { e.events[1] = e.events[0] },
		// Wrong.
		`task 7 has the result "1", not "878"`: func(e *evidence) { e.messages[at].Deliveries[0].Result = "1" },
		`task 7 has the effect "1", not "878"`: func(e *evidence) { e.effects[at].Value = "1" },
		"effects that belong to no task: 1":    func(e *evidence) { e.effects = append(e.effects, &api.Entry{Key: "primes/101/1"}) },
		// A kill that hit nothing, or that the cluster did not get over.
		"task 50 shows no lost attempt":         func(e *evidence) { e.messages[interruptedTask-1].Deliveries[0].History = nil },
		"the epoch was 2 at the kill, and is 2": func(e *evidence) { e.status.Epoch = 2 },
		"node n1 is not a healthy voter":        func(e *evidence) { e.status.Nodes[0].Voter = false },
		"node n2 is not a healthy voter":        func(e *evidence) { e.status.Nodes[1].Healthy = false },
		"node n3 is not a healthy voter":        func(e *evidence) { e.status.Nodes = e.status.Nodes[:2] },
	} {
		t.Run(want, func(t *testing.T) {
			e := cleanRun()
			spoil(e)
			var out strings.Builder
			_, err := report(newScreen(&out), e)
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got error %v", err)
			}
			if text := out.String(); !strings.Contains(text, "FAILED") || strings.Contains(text, "exactly once") {
				t.Errorf("the output does not show a failure:\n%s", text)
			}
		})
	}
}
