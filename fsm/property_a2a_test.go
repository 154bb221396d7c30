package fsm

import (
	"slices"
	"testing"

	"github.com/ruchehq/ruche/internal/store"
)

const a2aFields = "headers={a2a-message-id=m} correlationId=(x|y)"

// In these, a sends A2A tasks, and b works on them and asks questions.
var a2aCalls = []string{
	"a Send to=queue:q maxAttempts=2 backoff=0s " + a2aFields,
	"b Take queue=q limit=3",
	"b Take queue=q limit=3 (|ttl=2s)",
	"b Send to=(a|a|queue:q) work=true parentFence=$fence (|||expiresIn=2s)",
	"b Send to=a work=true parentFence=$fence",
	"b Finish " + heldTask + "outcome=suspended waitFor=$last",
	"b Finish " + heldTask + "outcome=suspended waitFor=$last waitTimeout=(2s|1m)",
	"b (Finish " + heldTask + someEnd + "|Progress " + heldTask + "note=(n|m))",
	"a AnswerA2ATask " + recipes["AnswerA2ATask"].fields,
	"a (GetA2ATask " + recipes["GetA2ATask"].fields + "|ListA2ATasks " + recipes["ListA2ATasks"].fields + ")",
	"a (Take ttl=2s|Decline deliveryId=$delivery|Cancel messageId=$message|Requeue messageId=$message|Purge queue=q)",
}

func TestA2AHistories(t *testing.T) {
	succeeded := runFocused(t, 4, func(h *history, _ uint64, pick func(n int) int) {
		h.startModel()
		for range focusedSteps {
			switch n := pick(100); {
			case n < 5:
				h.advanceSeconds(pick)
			case n < 8:
				h.renewTwin()
			case n < 12:
				h.awaitAnswer()
			default:
				h.callOneOf(a2aCalls, pick)
			}
			h.check(pick)
		}
	})
	if succeeded["AnswerA2ATask"] < 4 {
		t.Errorf("only %d questions were answered, so the calls test little", succeeded["AnswerA2ATask"])
	}
}

// awaitAnswer leaves a task that needs input, which few general histories would reach.
func (h *history) awaitAnswer() {
	for _, text := range []string{
		"a Send to=queue:q headers={a2a-message-id=m} priority=9", "b Take queue=q",
		"b Send to=a work=true parentFence=$fence", "b Finish " + heldTask + "outcome=suspended waitFor=$last",
	} {
		h.callOneOf([]string{text}, func(int) int { return 0 })
	}
}

// checkA2A requires that each stored status agrees with a scan of the deliveries, and has a revision of its own.
func (o *model) checkA2A() {
	open := map[uint64][]uint64{}
	for _, d := range o.m.deliveries.All {
		root := d
		for root.GetParent() != 0 {
			root = o.m.deliveries.Get(root.Parent)
		}
		toCaller := d.Parent != 0 && d.Work && d.Recipient == root.GetA2ATask().GetCaller()
		awaited := slices.Contains(o.m.waitersFor.IDs(d.MessageId), d.Parent)
		o.require(d.IsQuestion || !toCaller || !awaited, "%v should be a question", d)
		if toCaller && d.IsQuestion && isReady(d) {
			open[root.Id] = append(open[root.Id], d.MessageId)
		}
	}
	var revisions []uint64
	for id, d := range o.m.deliveries.All {
		task := d.A2ATask
		if task == nil {
			continue
		}
		o.require(!slices.Contains(revisions, task.Revision), "%v shares its revision", d)
		revisions = append(revisions, task.Revision)
		o.require(hasEnded(d) == (task.State >= store.TaskState_TASK_STATE_COMPLETED), "%v has the wrong state", d)
		o.require((task.State == taskInputRequired) == (task.Question != 0), "%v has the wrong state", d)
		needsNothing := task.Question == 0 && (hasEnded(d) || len(open[id]) == 0)
		o.require(needsNothing || slices.Contains(open[id], task.Question), "%v has the open questions %v", d, open[id])
	}
}
