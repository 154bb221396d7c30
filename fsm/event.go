package fsm

import (
	"cmp"
	"strings"

	"github.com/ruchehq/ruche/api"
	apicodec "github.com/ruchehq/ruche/fsm/internal/api"
	"github.com/ruchehq/ruche/fsm/internal/eventlog"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const maxBack = 1000

// nextRevision is the revision that the next event will take. It is the id of what that event creates.
func (t *tx) nextRevision() uint64 {
	return t.root.Revision + 1
}

// emit gives an event the next revision, and returns that revision. The event is published if the transaction commits.
func (t *tx) emit(e *api.Event) uint64 {
	if t.eventTime.AsTime().UnixMilli() != t.root.WallMs {
		t.eventTime = showTime(t.root.WallMs)
	}
	t.root.Revision++
	e.Revision, e.Commit, e.Actor, e.Time = t.root.Revision, t.startRevision+1, t.actor, t.eventTime
	size := (*apicodec.Event)(e).SizeVT()
	t.meter.Charge(eventCost + size/table.BytesPerUnit)
	// The encoder of this message has no way to fail.
	_, _ = (*apicodec.Event)(e).MarshalToSizedBufferVT(t.events.Append(e.Revision, e.Commit, size))
	return e.Revision
}

// eventsOf returns a swarm's event log, for reading only.
func (m *machine) eventsOf(swarm string) *eventlog.Log {
	return cmp.Or(m.eventLogs[swarm], &eventlog.Log{})
}

// publish moves the transaction's events to its swarm's log.
func (t *tx) publish() {
	if len(t.events) == 0 {
		return
	}
	log := t.openEventLog(t.swarm)
	for e := range t.events.All {
		log.Add(e)
	}
	t.rules().trimEvents(t, log)
	t.events = t.events[:0]
	t.wake(Topic{kind: topicEvents, name: name{swarm: t.swarm}})
}

// openEventLog returns a swarm's event log, and creates it if there is none.
func (m *machine) openEventLog(swarm string) *eventlog.Log {
	log := m.eventLogs[swarm]
	if log == nil {
		log = &eventlog.Log{}
		m.eventLogs[swarm] = log
	}
	return log
}

func (t *tx) listEvents(req *api.ListEventsRequest) (*api.ListEventsResponse, *api.Error) {
	if req.Back > 0 && (req.AfterRevision != nil || req.Back > maxBack) {
		return nil, refuse.Invalid("back takes the place of afterRevision, and is at most %d", maxBack)
	}
	log, after := t.eventsOf(t.swarm), t.root.Revision
	if asked := cmp.Or(*t.eventsAfter, req.AfterRevision); asked != nil {
		after = *asked
	} else if req.Back > 0 {
		t.meter.Charge(table.StepCost * int(req.Back))
		after = log.RevisionBefore(int(req.Back))
	}
	if err := t.checkAfterRevision(after); err != nil {
		return nil, err
	}
	if after < log.Compacted {
		return nil, refuse.With(api.ReasonCompacted,
			"the events up to revision %d have been dropped; read the state again, and watch from that reply's revision", log.Compacted)
	}
	response, room := &api.ListEventsResponse{Revision: t.root.Revision}, t.page(req.Limit).room
	last, scanned := eventlog.Event{}, 0
	for e := range t.eventsPast(log, after) {
		full := len(response.Events) >= room || scanned >= maxScan || t.replyBytes >= maxReplyBytes/2 ||
			scanned > 0 && !t.meter.UnderSoftLimit()
		if full && e.Commit != last.Commit {
			response.Revision = last.Revision
			return response, nil
		}
		t.meter.Charge(eventCost + len(e.Data)/table.BytesPerUnit)
		if shown := mustDecode(e.Data, &api.Event{}); t.seesEvent(shown) && strings.HasPrefix(shown.Key, req.KeyPrefix) {
			response.Events = append(response.Events, shown)
			t.replyBytes += len(e.Data)
		}
		last, scanned = e, scanned+1
	}
	if len(response.Events) == 0 {
		// A waiting request advances its position. Otherwise it would rescan the events that it cannot see, and get
		// COMPACTED when they were dropped.
		*t.eventsAfter = new(response.Revision)
		t.wait(Topic{kind: topicEvents, name: name{swarm: t.swarm}})
	}
	return response, nil
}

func (t *tx) checkAfterRevision(revision uint64) *api.Error {
	if revision > t.root.Revision {
		return refuse.Invalid("afterRevision is %d, and the latest revision is %d; take it from a reply", revision, t.root.Revision)
	}
	return nil
}

func (t *tx) seesEvent(e *api.Event) bool {
	switch {
	case e.ConflictId != 0:
		return t.seesConflict(e.Agent, e.Key, e.DeliveryId)
	case e.Key != "":
		return t.may(actionRead, typeKey, e.Key)
	case e.MessageId != 0:
		return t.isOrReviews(e.Sender) || e.Agent != "" && t.isOrReviews(e.Agent) ||
			e.Queue != "" && t.may(actionReview, typeQueue, e.Queue)
	case e.Type == api.EventType_EVENT_TYPE_JOB_CHANGED, e.Type == api.EventType_EVENT_TYPE_SCHEDULE_CHANGED:
		return t.isOrReviews(e.Sender)
	case e.Type == api.EventType_EVENT_TYPE_QUEUE_CHANGED:
		return t.seesQueue(e.Queue)
	case e.Type == api.EventType_EVENT_TYPE_THROTTLE_CHANGED:
		return t.seesThrottle(&store.Throttle{Swarm: t.swarm, Name: e.Name})
	case e.RequestId != 0, e.Type == api.EventType_EVENT_TYPE_CURSOR_ADVANCED:
		return t.isOrReviews(e.Agent)
	}
	// The whole swarm may see events about agents, leases and claims.
	return true
}
