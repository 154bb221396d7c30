package fsm

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const maxWait = time.Minute

// Request is a call that has been decoded and checked against the schema.
type Request struct {
	Operation string
	// Bytes is the size of the request as it was received.
	Bytes int
	// Command is what to log; nil for a read.
	Command *store.Command
	// Wait is how long the caller will wait for something to return.
	Wait time.Duration
	// Stale is set on a read that any replica may answer.
	Stale bool
	// Renewal is set on a lease renewal, which must get through under overload.
	Renewal bool
	// Slow is set on a read that must not run where it would hold up commands.
	Slow bool

	credential []byte
	// message never changes: the coordinator applies it again after a wait, and followers decode their own.
	message request
	// needs names a field of the request that feature level 1 lacks, if there is one.
	needs string
	// eventsAfter is the revision up to which a waiting ListEvents has scanned.
	eventsAfter *uint64
}

// Prepare decodes a call and fills in its defaults. It needs no state, so it can run on the caller's goroutine while
// the machine is busy.
func Prepare(operation string, credential, payload []byte) (*Request, *api.Error) {
	op := operations[operation]
	if op == nil {
		return nil, wire.NoSuchOperation(operation)
	}
	if len(payload) > wire.MaxRequestBytes {
		return nil, wire.RequestTooLarge()
	}
	message, err := op.decode(payload)
	if err != nil {
		return nil, refuse.Invalid("the request is not a %sRequest: %v", op.name, err)
	}
	content, needs, refusal := hashRequest(op.name, message)
	if refusal != nil {
		return nil, refusal
	}
	r := &Request{
		Operation: op.name, Bytes: len(payload), Renewal: op.renewal, Stale: op.caller == anyone, Slow: op.slow,
		credential: credential, message: message, needs: needs,
	}
	if m, ok := message.(interface{ GetStale() bool }); ok {
		r.Stale = m.GetStale()
	}
	if m, ok := message.(interface{ GetWait() *durationpb.Duration }); ok {
		r.Wait = m.GetWait().AsDuration()
		if r.Wait > maxWait {
			return nil, refuse.Invalid("wait is %v, and the most is %v; wait again when it ends", r.Wait, maxWait)
		}
	}
	if op.read {
		return r, nil
	}
	if op.defaults != nil {
		op.defaults(message)
		payload = encode(message)
	}
	r.Command = &store.Command{
		Operation: op.name, Credential: credential, Request: payload, Content: content, MayWait: r.Wait > 0,
	}
	return r, nil
}

func (m *machine) beginRequest(r *Request) *tx {
	return m.begin(operations[r.Operation], r.message)
}

func (m *machine) Admit(r *Request) *api.Error {
	t := m.beginRequest(r)
	if err := t.authenticate(r.credential); err != nil {
		return err
	}
	return t.rules().admit(r)
}

func (m *machine) SwarmOf(r *Request) string {
	t := m.beginRequest(r)
	if t.authenticate(r.credential) != nil {
		return ""
	}
	return t.swarm
}

func (m *machine) CheckStaleEpoch(r *Request) *api.Error {
	if epoch := r.message.GetMeta().GetEpoch(); epoch == 0 || epoch >= m.root.Epoch {
		return nil
	}
	t := m.beginRequest(r)
	if t.authenticate(r.credential) != nil || t.mayHaveRun() {
		return nil
	}
	return t.checkEpoch()
}

func (m *machine) Read(r *Request, now Time, mayWait bool) Result {
	defer m.viewAt(now)()
	m.meter = table.NewMeter(readSoftLimit)
	m.meter.Charge(commandCost + r.Bytes/table.BytesPerUnit)
	t := m.beginRequest(r)
	t.staleRead, t.eventsAfter = r.Stale, &r.eventsAfter
	result := t.runRead(r, mayWait)
	result.Cost = m.meter.Used
	return result
}

func (t *tx) runRead(r *Request, mayWait bool) Result {
	if err := t.authenticate(r.credential); err != nil {
		return Result{Err: err}
	}
	if err := t.checkEpoch(); err != nil {
		return Result{Err: err}
	}
	response, err := t.runWithBudget(t.requestBudget(), r.message)
	switch {
	case err != nil:
		return Result{Err: err, Lost: showLosses(t.ownLosses())}
	case mayWait && t.waitOn != nil:
		return Result{WaitOn: t.waitOn}
	}
	return Result{Reply: replyOf(response), Lost: showLosses(t.ownLosses())}
}

// IsRead reports whether an operation changes nothing in the state.
//
//go:noinline
func IsRead(operation string) bool {
	op := operations[operation]
	return op != nil && op.read
}

// IsOrdinary reports whether an operation is a command that agents may send, other than a renewal.
//
//go:noinline
func IsOrdinary(operation string) bool {
	op := operations[operation]
	return op != nil && !op.read && !op.renewal && (op.caller == anyToken || op.caller == agentOnly)
}
