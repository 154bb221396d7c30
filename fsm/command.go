package fsm

import (
	"bytes"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// command is the one path that every logged request takes: who is calling,
// has it run before, is its epoch current, run it, remember the outcome.
func (t *tx) command(command *store.Command, message request) Result {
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
	t.makeRoom()
	t.keep()

	response, err := t.execute(message)
	if command.MayWait && t.waitOn != nil && (err == nil || err.Reason == api.ReasonClaimHeld) {
		t.keep()
		return Result{WaitOn: t.waitOn}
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
	t.remember(outcome)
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
	if err := t.checkGuards(); err != nil {
		if !t.op.keepsLosers || err.Reason != api.ReasonLeaseExpired && err.Reason != api.ReasonStaleFence {
			return nil, err
		}
		t.fenced = err
	}
	used := t.usage[t.swarm].state
	response, err := t.op.run(t, message)
	if t.fenced != nil {
		err = t.fenced
	}
	if err == nil {
		if err = t.checkQuota(used); err == nil {
			return response, nil
		}
	}
	t.rollBack()
	if full := t.keepLosers(err); full != nil {
		t.rollBack()
		return nil, full
	}
	return nil, err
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
		return Result{Reply: outcome.Reply}
	}
	if err := t.op.complete(t, response); err != nil {
		err.Applied = api.Applied_APPLIED_YES
		return Result{Err: err}
	}
	return Result{Reply: encode(response)}
}
