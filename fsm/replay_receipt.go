package fsm

import (
	"crypto/sha256"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// Replay by idempotency key: a command that changed the state leaves a receipt with its outcome, so that a retry gets
// the same answer. Receipts are kept for a fixed time, and are never dropped early.

// receiptName is a hash of the swarm, the caller and the key, so that its index entry is small.
type receiptName [16]byte

func (n receiptName) text() string {
	return string(n[:])
}

func nameReceipt(swarm, caller, key string) receiptName {
	text := make([]byte, 0, 128)
	for _, part := range [...]string{swarm, separator, caller, separator, key} {
		text = append(text, part...)
	}
	sum := sha256.Sum256(text)
	return receiptName(sum[:len(receiptName{})])
}

func (t *tx) receipt(key string) *store.Receipt {
	if key == "" {
		return nil
	}
	return t.receipts.Get(t.receiptOf.Get(nameReceipt(t.swarm, t.actor, key)))
}

func (t *tx) checkReceiptRoom() *api.Error {
	key := t.meta.GetIdempotencyKey()
	if key == "" || t.op.renewal {
		return nil
	}
	if err := t.checkSize("the idempotency key", key); err != nil {
		return err
	}
	if limit := t.limits().ReceiptBytes; t.usage[t.swarm].receipts >= int64(limit) {
		return refuse.With(api.ReasonQuotaExceeded,
			"swarm %s has its limit of %d bytes of receipts, so it takes no new idempotency key; "+
				"wait for receipts to expire, or ask an operator to raise receiptBytes", t.swarm, limit)
	}
	return nil
}

func (t *tx) saveReceipt(outcome *store.Outcome) {
	if key := t.meta.GetIdempotencyKey(); key != "" {
		t.receipts.Put(&store.Receipt{
			Serial: t.nextSerial(), Swarm: t.swarm, Caller: t.actor, Key: key, CreatedNs: t.now(), Outcome: outcome,
		})
	}
}

func (t *tx) getReceipt(req *api.GetReceiptRequest) (*api.GetReceiptResponse, *api.Error) {
	if req.IdempotencyKey == "" {
		return nil, refuse.Invalid("idempotencyKey is missing")
	}
	outcome := t.receipt(req.IdempotencyKey).GetOutcome()
	if outcome == nil {
		return nil, refuse.With(api.ReasonNotFound,
			"there is no receipt for %s, though its command may still be on its way; resend it with the same key",
			refuse.Quote(req.IdempotencyKey))
	}
	response := &api.GetReceiptResponse{Operation: outcome.Operation}
	if outcome.Refused {
		response.Error = refusalOf(outcome)
	} else {
		kind := operations[outcome.Operation].response.Descriptor().FullName()
		response.Result = &anypb.Any{TypeUrl: "type.googleapis.com/" + string(kind), Value: outcome.Reply}
	}
	return response, nil
}
