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

// command is the one path that every logged request takes: who is calling,
// has it run before, is its epoch current, run it, remember the outcome.
func (t *tx) command(command *store.Command, message request) Result {
	t.meter.Charge(commandCost + len(command.Request)/table.BytesPerUnit)
	t.content, t.mayWait = command.Content, command.MayWait
	if err := t.authenticate(command.Credential); err != nil {
		return Result{Err: err}
	}
	earlier, err := t.recall(command.Content)
	t.keep()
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
	t.keep()

	response, err := t.execute(message)
	if err.GetReason() == api.ReasonOverloaded {
		// It is no outcome, so the same call can be sent again.
		return Result{Err: err}
	}
	if command.MayWait && t.waitOn != nil && (err == nil || err.Reason == api.ReasonClaimHeld) {
		ticket := t.waitInLine()
		t.keep()
		return Result{WaitOn: t.waitOn, Ticket: ticket}
	}
	// The command may share its memory with the whole entry.
	outcome := &store.Outcome{Operation: t.op.name, Content: bytes.Clone(command.Content), Refused: err != nil, Lost: t.lost()}
	if err != nil {
		// The wording is set aside only for the encoding.
		outcome.Wording, err.Message = err.Message, ""
		outcome.Reply = encode(err)
		err.Message = outcome.Wording
	} else {
		outcome.Reply = encode(response)
	}
	t.meter.Charge(len(outcome.Reply) / table.BytesPerUnit)
	t.remember(outcome)
	t.settleWait(err)
	if !t.op.renewal {
		t.forgetLosses(outcome.Lost)
	}
	t.keep()
	result := Result{Err: err}
	if err == nil {
		result = t.reply(outcome, response)
	}
	result.Lost = showLosses(outcome.Lost)
	return result
}

// execute runs the handler. A refusal changes nothing, except that it keeps
// the writes that lost.
func (t *tx) execute(message request) (proto.Message, *api.Error) {
	if err := t.checkReceiptRoom(); err != nil {
		return nil, err
	}
	used := t.usage[t.swarm].state
	response, err := t.runWithBudget(t.rules().budget(t), message)
	if err == nil {
		err = t.checkQuota(used)
	}
	if err == nil {
		return response, nil
	}
	t.rollBack()
	return nil, t.keepLosers(err)
}

// runGuarded checks the lease and the fences that the request names, and runs the handler.
func (t *tx) runGuarded(message request) (proto.Message, *api.Error) {
	if err := t.checkGuards(); err != nil {
		if !t.op.keepsLosers || err.Reason != api.ReasonLeaseExpired && err.Reason != api.ReasonStaleFence {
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

// recall returns the outcome of an earlier attempt at this command, if one is kept.
func (t *tx) recall(content []byte) (*store.Outcome, *api.Error) {
	if t.op.renewal {
		return nil, nil
	}
	outcome, err := t.recallCall()
	receipt := t.receipt(t.meta.GetIdempotencyKey()).GetOutcome()
	switch {
	case outcome != nil || receipt == nil:
		return outcome, err
	case err == nil:
		// The receipt may expire before the call's next attempt, which must not then run.
		t.keepCall(receipt)
		return receipt, nil
	case err.Reason == api.ReasonCallForgotten && bytes.Equal(receipt.Content, content):
		return receipt, nil
	}
	return nil, err
}

// mayHaveRun is recall for a replica that must not change anything.
func (t *tx) mayHaveRun() bool {
	if t.op.read || t.op.renewal {
		return false
	}
	return t.callMayHaveRun() || t.receipt(t.meta.GetIdempotencyKey()) != nil
}

func (t *tx) remember(outcome *store.Outcome) {
	if t.op.renewal {
		return
	}
	if t.changed() {
		t.keepReceipt(outcome)
	}
	t.keepCall(outcome)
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
	if t.unheard {
		return Result{}
	}
	if t.op.complete == nil {
		return Result{Reply: Reply{data: outcome.Reply}}
	}
	// Only the coordinator gets here, so the meter must not show it.
	defer func(before table.Meter) { t.meter = before }(t.meter)
	if err := t.op.complete(t, response); err != nil {
		err.Applied = api.Applied_APPLIED_YES
		return Result{Err: err}
	}
	return Result{Reply: replyOf(response)}
}
