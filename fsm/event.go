package fsm

import (
	"cmp"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

const maxBack = 1000

// nextRevision is the revision that the next event will take. It is the id of what that event creates.
func (t *tx) nextRevision() uint64 {
	return t.root.Revision + 1
}

// emit gives an event the next revision, and returns it.
func (t *tx) emit(e *api.Event) uint64 {
	t.root.Revision++
	e.Revision, e.Commit, e.Actor = t.root.Revision, t.startRevision+1, t.actor
	var space [256]byte
	data := appendEvent(space[:0], e, t.root.WallMs)
	t.meter.charge(eventCost + len(data)/bytesPerUnit)
	t.events = t.events.with(event{e.Revision, e.Commit, data})
	return e.Revision
}

// appendEvent gives the bytes that encode would, with that time set, and allocates nothing. A test holds it to that.
func appendEvent(data []byte, e *api.Event, wallMs int64) []byte {
	to := fields(data).number(1, e.Revision).number(2, e.Commit).number(3, uint64(e.Type)).text(4, e.Actor).time(5, wallMs)
	to = to.text(6, e.Agent).text(7, e.Key).text(8, e.Sender).number(9, e.MessageId).number(10, e.DeliveryId)
	to = to.number(11, uint64(e.State)).number(12, uint64(e.Attempt)).number(13, e.LeaseId).number(14, e.ConflictId)
	return to.number(15, e.RequestId).text(16, e.Cause).text(17, e.Queue).number(18, e.Fence)
}

func (t *tx) publish() {
	if len(t.events) == 0 {
		return
	}
	r := t.ringOf(t.swarm)
	for rest := t.events; len(rest) > 0; {
		var e event
		e, rest = rest.cut()
		r.add(e)
	}
	r.trim(t.limits().EventBytes)
	t.events = t.events[:0]
	t.wake(Topic{kind: topicEvents, name: name{swarm: t.swarm}})
}

func (t *tx) listEvents(req *api.ListEventsRequest) (*api.ListEventsResponse, *api.Error) {
	if req.Back > 0 && (req.AfterRevision != nil || req.Back > maxBack) {
		return nil, refuse.Invalid("back takes the place of afterRevision, and is at most %d", maxBack)
	}
	after := cmp.Or(*t.eventsAfter, req.AfterRevision)
	if after == nil && req.Back > 0 {
		t.meter.charge(stepCost * int(req.Back))
		after = new(t.rings[t.swarm].before(int(req.Back)))
	}
	r, err := t.ringFrom(after)
	if err != nil {
		return nil, err
	}
	response, room := &api.ListEventsResponse{Revision: t.root.Revision}, t.page(req.Limit).room
	last, scanned := event{}, 0
	for e := range r.after(*cmp.Or(after, &response.Revision)) {
		full := len(response.Events) >= room || scanned >= maxScan || t.replyBytes >= maxReplyBytes/2 ||
			scanned > 0 && !t.meter.hasShare()
		if full && e.commit != last.commit {
			response.Revision = last.revision
			return response, nil
		}
		t.meter.charge(eventCost + len(e.data)/bytesPerUnit)
		if shown := mustDecode(e.data, &api.Event{}); t.seesEvent(shown) && strings.HasPrefix(shown.Key, req.KeyPrefix) {
			response.Events = append(response.Events, shown)
			t.replyBytes += len(e.data)
		}
		last, scanned = e, scanned+1
	}
	if len(response.Events) == 0 {
		// A waiting request moves on, so that it neither rescans nor is compacted by events that it cannot see.
		*t.eventsAfter = new(response.Revision)
		t.wait(Topic{kind: topicEvents, name: name{swarm: t.swarm}})
	}
	return response, nil
}

// ringFrom returns a ring that has all the events after a revision. With no revision, there are none yet.
func (t *tx) ringFrom(revision *uint64) (*ring, *api.Error) {
	r := t.rings[t.swarm]
	switch {
	case revision != nil && *revision > t.root.Revision:
		return nil, refuse.Invalid("afterRevision is %d, and the latest revision is %d; take it from a reply",
			*revision, t.root.Revision)
	case revision == nil || r == nil:
		return &ring{}, nil
	case *revision < r.compacted:
		return nil, refuse.With(api.ReasonCompacted,
			"the events up to revision %d have been dropped; read the state again, and watch from that reply's revision",
			r.compacted)
	}
	return r, nil
}

func (t *tx) seesEvent(e *api.Event) bool {
	switch {
	case e.ConflictId != 0:
		return t.seesConflict(e.Agent, e.Key, e.DeliveryId)
	case e.Key != "":
		return t.may(actionRead, typeKey, e.Key)
	case e.MessageId != 0:
		return t.oversees(e.Sender) || e.Agent != "" && t.oversees(e.Agent) ||
			e.Queue != "" && t.may(actionReview, typeQueue, e.Queue)
	case e.RequestId != 0, e.Type == api.EventType_EVENT_TYPE_CURSOR_ADVANCED:
		return t.oversees(e.Agent)
	}
	// Who the agents are, which are alive and what they claim is known to the whole swarm.
	return true
}
