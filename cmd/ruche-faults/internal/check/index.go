package check

import (
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
)

// evidence is a history, sorted for the checks.
type evidence struct {
	*history.History
	// intents holds each write and each send once, however many attempts it had.
	intents []*intent

	// The rest is the state at the end.
	hasFinal   bool
	keys       map[string]*api.Entry
	deliveries []*api.Delivery
	conflicts  map[uint64]*api.Conflict
	events     []*api.Event
}

// intent is one thing that a caller meant to do. Its mark, a value or a subject, is its alone.
type intent struct {
	mark     string
	puts     []*api.PutRequest
	attempts []*history.Op
	// won and lost are the first attempts to hear so. With neither, unknown says whether it may have applied.
	won, lost *history.Op
	unknown   bool
}

func (i *intent) request() proto.Message {
	return i.attempts[0].Request
}

// refused reports whether the caller was told, of every attempt, that it did not apply.
func (i *intent) refused() bool {
	return i.won == nil && !i.unknown
}

func putsOf(request proto.Message) (puts []*api.PutRequest) {
	switch req := request.(type) {
	case *api.PutRequest:
		puts = append(puts, req)
	case *api.CommitRequest:
		for _, step := range req.Steps {
			if put := step.GetPut(); put != nil {
				puts = append(puts, put)
			}
		}
	}
	return puts
}

// writtenBy returns the keys and revisions that a reply gives for its writes.
func writtenBy(op *history.Op) (entries []*api.Entry) {
	switch res := op.Response.(type) {
	case *api.PutResponse:
		entries = append(entries, res.Entry)
	case *api.CommitResponse:
		for _, result := range res.Results {
			if put := result.GetPut(); put != nil {
				entries = append(entries, put.Entry)
			}
		}
	}
	return entries
}

// readBy returns the keys that a reply shows with their values.
func readBy(op *history.Op) []*api.Entry {
	if res, ok := op.Response.(*api.GetResponse); ok {
		return []*api.Entry{res.Entry}
	}
	res, _ := op.Response.(*api.ListKeysResponse)
	return res.GetEntries()
}

func hasLost(op *history.Op) bool {
	return op.Err.GetReason() == api.ReasonConflict || op.Err.GetReason() == api.ReasonStaleFence
}

func earlier(known, op *history.Op) *history.Op {
	if known == nil || op.End < known.End {
		return op
	}
	return known
}

func gather(h *history.History) *evidence {
	e := &evidence{History: h, keys: map[string]*api.Entry{}, conflicts: map[uint64]*api.Conflict{}}
	byMark := map[string]*intent{}
	for _, op := range h.Ops {
		if op.Process == history.Final {
			e.takeFinal(op)
		}
		mark, puts := "", putsOf(op.Request)
		if send, ok := op.Request.(*api.SendRequest); ok {
			mark = send.Subject
		} else if len(puts) > 0 {
			mark = puts[0].Value
		} else {
			continue
		}
		if byMark[mark] == nil {
			byMark[mark] = &intent{mark: mark, puts: puts}
			e.intents = append(e.intents, byMark[mark])
		}
		byMark[mark].add(op)
	}
	return e
}

func (i *intent) add(op *history.Op) {
	i.attempts = append(i.attempts, op)
	switch {
	case op.Err == nil:
		i.won = earlier(i.won, op)
	case hasLost(op):
		i.lost = earlier(i.lost, op)
	case op.Unknown():
		i.unknown = true
	}
	// Attempts are repeated only under a key, so one outcome is that of all.
	i.unknown = i.unknown && i.won == nil && i.lost == nil
}

func (e *evidence) takeFinal(op *history.Op) {
	e.hasFinal = true
	for _, entry := range readBy(op) {
		e.keys[entry.Key] = entry
	}
	switch res := op.Response.(type) {
	case *api.ListDeliveriesResponse:
		e.deliveries = append(e.deliveries, res.Deliveries...)
	case *api.GetConflictResponse:
		e.conflicts[res.Conflict.GetId()] = res.Conflict
	case *api.ListEventsResponse:
		e.events = append(e.events, res.Events...)
	}
}
