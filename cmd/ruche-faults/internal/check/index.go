package check

import (
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
)

// index is a history with the lookups that the checks need.
type index struct {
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

// intent is one logical write or send, with all its attempts. Its marker, a value or a subject, is unique.
type intent struct {
	marker   string
	puts     []*api.PutRequest
	attempts []*history.Op
	// won and lost are the first attempts to succeed and to conflict. If both are nil, unknown says whether it may have
	// applied.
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

func isConflict(op *history.Op) bool {
	return op.Err.GetReason() == api.ReasonConflict || op.Err.GetReason() == api.ReasonStaleFence
}

func earlier(known, op *history.Op) *history.Op {
	if known == nil || op.End < known.End {
		return op
	}
	return known
}

func newIndex(h *history.History) *index {
	e := &index{History: h, keys: map[string]*api.Entry{}, conflicts: map[uint64]*api.Conflict{}}
	byMarker := map[string]*intent{}
	for _, op := range h.Ops {
		if op.Process == history.Final {
			e.addFinal(op)
		}
		marker, puts := "", putsOf(op.Request)
		if send, ok := op.Request.(*api.SendRequest); ok {
			marker = send.Subject
		} else if len(puts) > 0 {
			marker = puts[0].Value
		} else {
			continue
		}
		if byMarker[marker] == nil {
			byMarker[marker] = &intent{marker: marker, puts: puts}
			e.intents = append(e.intents, byMarker[marker])
		}
		byMarker[marker].add(op)
	}
	return e
}

func (i *intent) add(op *history.Op) {
	i.attempts = append(i.attempts, op)
	switch {
	case op.Err == nil:
		i.won = earlier(i.won, op)
	case isConflict(op):
		i.lost = earlier(i.lost, op)
	case op.Unknown():
		i.unknown = true
	}
	// Only requests with an idempotency key are repeated, so any one outcome applies to every attempt.
	i.unknown = i.unknown && i.won == nil && i.lost == nil
}

func (e *index) addFinal(op *history.Op) {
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
