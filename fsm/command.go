package fsm

import (
	"bytes"
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// runCommand is the path that every logged request takes. It authenticates the caller, replays the outcome of an earlier
// attempt if there is one, checks the epoch, runs the handler, and stores the outcome.
func (t *tx) runCommand(command *store.Command, message request) Result {
	t.meter.Charge(commandCost + len(command.Request)/table.BytesPerUnit)
	t.content, t.mayWait = command.Content, command.MayWait
	if err := t.authenticate(command.Credential); err != nil {
		return Result{Err: err}
	}
	earlier, err := t.findOutcome(command.Content)
	t.commitChanges()
	if err != nil {
		return Result{Err: err}
	}
	if earlier != nil {
		return t.replay(earlier, command.Content)
	}
	if err := t.checkEpoch(); err != nil {
		return Result{Err: err}
	}
	t.rules().makeRoom(t)
	t.commitChanges()

	response, err := t.execute(message)
	if err.GetReason() == api.ReasonOverloaded {
		// No outcome is stored, so that the same call can be retried.
		return Result{Err: err}
	}
	if command.MayWait && t.waitOn != nil && (err == nil || err.Reason == api.ReasonClaimHeld) {
		ticket := t.enqueueWaiter()
		t.commitChanges()
		if topic, repeatable := t.outcomeTopic(); repeatable {
			t.waitOn = append(t.waitOn, topic)
		}
		return Result{WaitOn: t.waitOn, Ticket: ticket}
	}
	// Clone the hash, which may otherwise keep the whole entry in memory.
	outcome := &store.Outcome{Operation: t.op.name, Content: bytes.Clone(command.Content), Refused: err != nil, Lost: t.ownLosses()}
	if err != nil {
		// The message is stored apart from the rest of the refusal, so that the digest can leave it out.
		outcome.Wording, err.Message = err.Message, ""
		outcome.Reply = encode(err)
		err.Message = outcome.Wording
	} else {
		outcome.Reply = encode(response)
	}
	t.meter.Charge(len(outcome.Reply) / table.BytesPerUnit)
	t.saveOutcome(outcome)
	t.updateWaiter(err)
	if !t.op.renewal {
		t.forgetLosses(outcome.Lost)
	}
	t.commitChanges()
	result := Result{Err: err}
	if err == nil {
		result = t.reply(outcome, response)
	}
	result.Lost = showLosses(outcome.Lost)
	return result
}

// execute runs the handler. If the request is refused, it rolls back everything, and then records any conflicts and late usage.
func (t *tx) execute(message request) (proto.Message, *api.Error) {
	if err := t.checkReceiptRoom(); err != nil {
		return nil, err
	}
	used := t.usage[t.swarm]
	response, err := t.runWithBudget(t.rules().budget(t), message)
	if err == nil {
		err = t.checkQuota(used)
	}
	if err == nil {
		return response, nil
	}
	t.rollBack()
	err = t.recordConflicts(err)
	t.countLateUsage()
	return nil, err
}

// runGuarded checks the lease and the fences that the request names, and runs the handler.
func (t *tx) runGuarded(message request) (proto.Message, *api.Error) {
	if err := t.checkGuards(); err != nil {
		if !t.op.recordsConflicts || err.Reason != api.ReasonLeaseExpired && err.Reason != api.ReasonStaleFence {
			return nil, err
		}
		t.fenced = err
	}
	run := t.op.run
	if earlier := t.rules().handlers[t.op.name]; earlier != nil {
		run = earlier.run
	}
	response, err := run(t, message)
	return response, cmp.Or(t.fenced, err)
}

// findOutcome returns the stored outcome of an earlier attempt at this command, or nil.
func (t *tx) findOutcome(content []byte) (*store.Outcome, *api.Error) {
	if t.op.renewal {
		return nil, nil
	}
	outcome, err := t.findCallOutcome()
	receipt := t.receipt(t.meta.GetIdempotencyKey()).GetOutcome()
	switch {
	case outcome != nil || receipt == nil:
		return outcome, err
	case err == nil:
		// Store the outcome under the call too. The receipt may expire before the call's next retry, which must not then run.
		t.saveCall(receipt)
		return receipt, nil
	case err.Reason == api.ReasonCallForgotten && bytes.Equal(receipt.Content, content):
		return receipt, nil
	}
	return nil, err
}

// mayHaveRun reports whether an earlier attempt at this command may have run. Unlike findOutcome, it changes nothing.
func (t *tx) mayHaveRun() bool {
	if t.op.read || t.op.renewal {
		return false
	}
	return t.callMayHaveRun() || t.receipt(t.meta.GetIdempotencyKey()) != nil
}

func (t *tx) saveOutcome(outcome *store.Outcome) {
	if t.op.renewal {
		return
	}
	if t.changed() {
		t.saveReceipt(outcome)
	}
	t.saveCall(outcome)
	if !t.mayWait {
		return
	}
	if topic, repeatable := t.outcomeTopic(); repeatable {
		t.wake(topic)
	}
}

func (t *tx) replay(earlier *store.Outcome, content []byte) Result {
	if earlier.Operation != t.op.name || !bytes.Equal(earlier.Content, content) {
		return Result{Err: refuse.With(api.ReasonKeyReused,
			"this idempotency key or call was first used for a different %s; use a new one for new content", earlier.Operation)}
	}
	var result Result
	t.meter.Charge(len(earlier.Reply))
	if earlier.Refused {
		result.Err = refusalOf(earlier)
	} else {
		result = t.reply(earlier, mustDecode(earlier.Reply, t.op.response.New().Interface()))
	}
	result.Replayed, result.Lost = true, showLosses(earlier.Lost)
	return result
}

func refusalOf(outcome *store.Outcome) *api.Error {
	err := mustDecode(outcome.Reply, &api.Error{})
	err.Message = outcome.Wording
	return err
}

func (t *tx) reply(outcome *store.Outcome, response proto.Message) Result {
	if t.noReplies {
		return Result{}
	}
	if t.op.complete == nil {
		return Result{Reply: Reply{data: outcome.Reply}}
	}
	// Only the coordinator gets here, so restore the meter to keep the cost the same on every replica.
	defer func(before table.Meter) { t.meter = before }(t.meter)
	if err := t.op.complete(t, response); err != nil {
		err.Applied = api.Applied_APPLIED_YES
		return Result{Err: err}
	}
	return Result{Reply: replyOf(response)}
}
