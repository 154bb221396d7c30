package fsm

import (
	"sort"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// event is kept encoded: there are many, and few are ever read.
type event struct {
	revision, commit uint64
	data             []byte
}

// eventBytes is the logical size of an event apart from its encoding.
const eventBytes = 64

// ring holds a swarm's latest events. Its slice is only appended to and cut at
// the front, so a snapshot can share it.
type ring struct {
	events []event
	bytes  uint64
	// compacted is the revision of the last event dropped.
	compacted uint64
}

func (m *Machine) ringOf(swarm string) *ring {
	if m.rings[swarm] == nil {
		m.rings[swarm] = &ring{}
	}
	return m.rings[swarm]
}

func (r *ring) add(e event) {
	r.events = append(r.events, e)
	r.bytes += eventBytes + uint64(len(e.data))
}

// trim drops whole commits from the front, but never the latest.
func (r *ring) trim(limit uint64) {
	latest := r.events[len(r.events)-1].commit
	for r.bytes > limit && r.events[0].commit != latest {
		for commit := r.events[0].commit; r.events[0].commit == commit; r.events = r.events[1:] {
			r.bytes -= eventBytes + uint64(len(r.events[0].data))
			r.compacted = r.events[0].revision
		}
	}
}

// nextRevision is the revision that the next event will take. It is the id of what that event creates.
func (t *tx) nextRevision() uint64 {
	return t.root.Revision + 1
}

// emit gives an event the next revision, and returns it.
func (t *tx) emit(e *api.Event) uint64 {
	t.root.Revision++
	e.Revision, e.Commit, e.Actor, e.Time = t.root.Revision, t.startRevision+1, t.actor, showTime(t.root.WallMs)
	t.events = append(t.events, event{e.Revision, e.Commit, encode(e)})
	return e.Revision
}

func (t *tx) publish() {
	if len(t.events) == 0 {
		return
	}
	r := t.ringOf(t.swarm)
	for _, e := range t.events {
		r.add(e)
	}
	r.trim(t.root.Limits.EventBytes)
	t.events = nil
	t.wake(Topic{kind: topicEvents, name: name{swarm: t.swarm}})
}

func (t *tx) listEvents(req *api.ListEventsRequest) (*api.ListEventsResponse, *api.Error) {
	events, err := t.eventsAfter(req.AfterRevision)
	if err != nil {
		return nil, err
	}
	response, room := &api.ListEventsResponse{Revision: t.root.Revision}, t.page(req.Limit).room
	for i, e := range events {
		full := len(response.Events) >= room || i >= maxScan || t.replyBytes >= maxReplyBytes/2
		if full && e.commit != events[i-1].commit {
			response.Revision = events[i-1].revision
			return response, nil
		}
		if shown := mustDecode(e.data, &api.Event{}); t.seesEvent(shown) && strings.HasPrefix(shown.Key, req.KeyPrefix) {
			response.Events = append(response.Events, shown)
			t.replyBytes += len(e.data)
		}
	}
	if len(response.Events) == 0 {
		// A waiting request moves on, so that it neither rescans nor is compacted by events that it cannot see.
		req.AfterRevision = &response.Revision
		t.wait(Topic{kind: topicEvents, name: name{swarm: t.swarm}})
	}
	return response, nil
}

func (t *tx) eventsAfter(revision *uint64) ([]event, *api.Error) {
	r := t.rings[t.swarm]
	switch {
	case revision != nil && *revision > t.root.Revision:
		return nil, refuse.Invalid("afterRevision is %d, and the latest revision is %d; take it from a reply",
			*revision, t.root.Revision)
	case revision == nil || r == nil:
		return nil, nil
	case *revision < r.compacted:
		return nil, refuse.With(api.ReasonCompacted,
			"the events up to revision %d have been dropped; read the state again, and watch from that reply's revision",
			r.compacted)
	}
	return r.events[sort.Search(len(r.events), func(i int) bool { return r.events[i].revision > *revision }):], nil
}

func (t *tx) seesEvent(e *api.Event) bool {
	switch {
	case e.ConflictId != 0:
		return t.seesConflict(e.Agent, e.Key)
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
