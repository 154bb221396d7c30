package cluster

import (
	"context"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
)

// Reply is an operation's encoded response, or its refusal.
type Reply struct {
	Response []byte
	Err      *api.Error
}

// call is a request on its way through the proposer.
type call struct {
	*fsm.Request
	ctx  context.Context
	done func(Reply)
	// until is when the call's wait ends; zero if it does not wait.
	until time.Time
	// reserved admits it to the renewals' lane.
	reserved bool
	// audit makes every replica take a digest after the call's entry.
	audit bool
	parking
}

// Submit hands a request to this node if it is the coordinator, and reports
// whether it is. If so, done is called once, perhaps before Submit returns; it
// must not block. Ending ctx stops a wait, but not a command already proposed.
func (n *Node) Submit(ctx context.Context, request *fsm.Request, done func(Reply)) bool {
	p := n.proposer.Load()
	if p == nil {
		return false
	}
	if chore := n.chore(request.Operation); chore != nil {
		go func() { done(chore(ctx, request)) }()
		return true
	}
	c := &call{Request: request, ctx: ctx, done: done, reserved: n.Reserves(request)}
	if request.Wait > 0 {
		c.until = time.Now().Add(request.Wait)
	}
	if refusal := p.queue.add(c); refusal != nil {
		done(Reply{Err: refusal})
	}
	return true
}

// Shed refuses a call that there is no room for, before any work is spent on decoding it.
func (n *Node) Shed(operation string) *api.Error {
	if p := n.proposer.Load(); p != nil && p.queue.isFull() && fsm.IsOrdinary(operation) {
		return overloaded()
	}
	return nil
}

// Reserves reports whether a request may use the room kept for renewals, which
// strangers and padded requests must not fill.
func (n *Node) Reserves(request *fsm.Request) (reserved bool) {
	if request.Renewal && request.Bytes <= maxRenewalBytes {
		n.replica.read(func(m fsm.Machine) { reserved = m.Admit(request) == nil })
	}
	return reserved
}

// Answer replies from this node's own state where that is right on any replica:
// to a stale read, and to a request from an epoch that has ended.
func (n *Node) Answer(request *fsm.Request) (reply Reply, answered bool) {
	var now fsm.Time
	if request.Stale {
		// A token that has ended by either clock is left to the coordinator.
		now.WallMs = max(n.wallMs(), time.Now().UnixMilli())
	}
	n.replica.read(func(m fsm.Machine) {
		header := m.Header()
		var result fsm.Result
		switch {
		case header.ClusterId == "":
		case request.Stale:
			// A token that is new to this replica may be known to the coordinator.
			result = m.Read(request, now, false)
			answered = result.Err.GetReason() != api.ReasonUnauthenticated
		default:
			result.Err = m.Screen(request)
			answered = result.Err != nil
		}
		if answered {
			reply = newHeading(header).reply(result)
		}
	})
	return reply, answered
}

// heading is a header, encoded once for all the replies of a batch.
type heading struct {
	header *api.Header
	field  []byte
}

func newHeading(header *api.Header) heading {
	// A header holds only text that the state machine has checked, so it encodes.
	data, _ := proto.Marshal(header)
	return heading{header, protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), data)}
}

// reply relies on the header being field 1 of every response.
func (h heading) reply(result fsm.Result) Reply {
	if result.Replayed || result.Lost != nil {
		own := proto.CloneOf(h.header)
		own.Replayed, own.Lost = result.Replayed, result.Lost
		h = newHeading(own)
	}
	if result.Err != nil {
		result.Err.Header = h.header
		return Reply{Err: result.Err}
	}
	return Reply{Response: result.Reply.AppendTo(append(make([]byte, 0, len(h.field)+result.Reply.Size()), h.field...))}
}
