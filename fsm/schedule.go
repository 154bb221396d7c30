package fsm

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// A schedule holds the time of its next occurrence, and no replica ever reads its cron expression or its time zone.
// After each occurrence it waits for a plan: the coordinator works out the next time, and logs it with PlanSchedule.
// An occurrence is sent by the entry that finds it due, and the same entry clears its time. So it is sent once,
// whichever node coordinates, and all those that an outage has passed over come to one run.

// Unplanned is a schedule that waits for the time of its first occurrence after a moment.
type Unplanned struct {
	// Plan is what the PlanSchedule request must name.
	Plan           uint64
	Swarm          string
	Cron, TimeZone string
	After          time.Time
}

func (m *machine) Unplanned(limit int) (waiting []Unplanned) {
	m.unplanned.Ascend(noOwner{}, 0, func(item table.Item) bool {
		s := m.schedules.Peek(item.ID)
		waiting = append(waiting, Unplanned{s.Plan, s.Swarm, s.Cron, s.TimeZone, time.UnixMilli(s.AfterMs)})
		return len(waiting) < limit
	})
	return waiting
}

// Schedules returns the schedules that a request states. The coordinator must check their cron expressions and time
// zones before it proposes the request, and must not change them.
func (r *Request) Schedules() []*api.SetScheduleRequest {
	switch req := r.message.(type) {
	case *api.SetScheduleRequest:
		return []*api.SetScheduleRequest{req}
	case interface{ GetWorkload() *api.Workload }:
		return req.GetWorkload().GetSchedules()
	}
	return nil
}

func (m *machine) indexSchedules() {
	m.scheduleByName = table.UniqueIndex(m.schedules, func(s *store.Schedule) name { return name{s.Swarm, s.Name} })
	m.schedulesIn = table.IndexBy(m.schedules, func(s *store.Schedule) table.Position[string] { return byID(s.Swarm, s.Serial) })
	m.failingSchedules = table.IndexBy(m.schedules, func(s *store.Schedule) table.Position[string] {
		return byID(s.Swarm, s.Serial).When(s.Problem != "" && s.Problem != problemOverlap)
	})
	m.unplanned = table.IndexBy(m.schedules, func(s *store.Schedule) table.Position[noOwner] {
		return table.At(noOwner{}, s.Plan, s.Serial).When(s.Plan != 0)
	})
	m.occurrences = table.IndexBy(m.schedules, func(s *store.Schedule) table.Position[noOwner] {
		return table.At(noOwner{}, uint64(s.NextNs), s.Serial).When(s.NextMs != 0)
	})
}

func scheduleDefaults(req *api.SetScheduleRequest) {
	if req.Send != nil {
		sendDefaults(req.Send)
	}
}

func sendOf(s *store.Schedule) *api.SendRequest {
	return mustDecode(s.Send, &api.SendRequest{})
}

// reviewsRecipients requires the review grant on each address. A group's members can change, so it needs it on everything.
func (t *tx) reviewsRecipients(addresses []string) *api.Error {
	for _, text := range addresses {
		address := addressOf(text)
		var err *api.Error
		switch {
		case queueOf(address) != "":
			err = t.require(actionReview, typeQueue, queueOf(address))
		case strings.HasPrefix(address, typeGroup):
			err = t.require(actionReview, "", everything)
		default:
			err = t.require(actionReview, typeAgent, address)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// managesSchedule reports whether the caller may see and change a schedule.
func (t *tx) managesSchedule(s *store.Schedule) bool {
	if t.agent == nil || s.Owner == t.actor {
		return true
	}
	t.meter.Charge(len(s.Send) / table.BytesPerUnit)
	return t.reviewsRecipients(sendOf(s).To) == nil
}

// findSchedule returns a schedule that the caller may change.
func (t *tx) findSchedule(text string) (*store.Schedule, *api.Error) {
	s := t.scheduleByName[name{t.swarm, wire.Fold(text)}]
	if s == nil {
		return nil, refuse.With(api.ReasonNotFound, "there is no schedule %s; list the schedules", refuse.Quote(text))
	}
	if !t.managesSchedule(s) {
		return nil, refuse.With(api.ReasonForbidden,
			"only an operator, its owner or a reviewer of its recipients may change schedule %s; ask one of them", s.Name)
	}
	return s, nil
}

// wantedSchedule returns a schedule as a request would leave it, apart from its next time. It changes nothing.
func (t *tx) wantedSchedule(req *api.SetScheduleRequest) (*store.Schedule, *api.Error) {
	local, err := t.checkName("schedule", req.Name)
	switch send := req.Send; {
	case err != nil:
		return nil, err
	case req.Cron == "" || len(send.GetTo()) == 0:
		return nil, refuse.Invalid("a schedule needs a cron expression, and a send with a recipient")
	case len(send.After)+len(send.AfterSteps) > 0 || send.ParentFence != 0 || send.ExpireTime != nil || send.RunTime != nil ||
		send.ProposeKey != "" || len(send.Attachments) > 0 || send.Meta != nil:
		return nil, refuse.Invalid(
			"a schedule's send cannot have after, afterSteps, parentFence, expireTime, runTime, proposeKey, attachments or meta")
	}
	s := proto.CloneOf(t.scheduleByName[name{t.swarm, local}])
	if s == nil {
		s = &store.Schedule{Swarm: t.swarm, Name: local}
	}
	s.Owner, s.Cron, s.TimeZone, s.Send, s.Overlap, s.Paused = t.actor, req.Cron, req.TimeZone, encode(req.Send), req.Overlap, req.Paused
	_, badHeaders := mergeHeaders(nil, req.Send.Headers)
	return s, cmp.Or(
		t.checkSize("the cron expression", req.Cron), t.checkSize("the time zone", req.TimeZone),
		t.checkSend(occurrenceOf(s)), badHeaders,
	)
}

func (t *tx) setSchedule(req *api.SetScheduleRequest) (*api.SetScheduleResponse, *api.Error) {
	s, err := t.wantedSchedule(req)
	if err != nil {
		return nil, err
	}
	if s.Serial != 0 {
		_, err = t.findSchedule(s.Name)
	}
	if err := cmp.Or(err, t.reviewsRecipients(req.Send.To)); err != nil {
		return nil, err
	}
	if err := t.checkScheduledRecipients(req.Send); err != nil {
		return nil, err
	}
	t.saveSchedule(s)
	return &api.SetScheduleResponse{Schedule: showSchedule(s, false)}, nil
}

func (t *tx) checkScheduledRecipients(send *api.SendRequest) *api.Error {
	t.deliveryCount = 0
	_, recipients, err := t.resolveRecipients(send.To)
	return cmp.Or(err, t.checkCost(send, recipients))
}

// saveSchedule stores a changed copy of a schedule. It keeps the planned time unless the timing has changed, so that
// setting a schedule again can neither lose nor repeat an occurrence.
func (t *tx) saveSchedule(s *store.Schedule) {
	present := t.scheduleByName[name{t.swarm, s.Name}]
	if present == nil {
		s.Serial = t.nextSerial()
	}
	if present == nil || present.Cron != s.Cron || present.TimeZone != s.TimeZone || present.Paused != s.Paused {
		t.awaitPlan(s, s.LastMs)
		s.Problem = ""
	}
	t.addsData = t.addsData || len(s.Send) > len(present.GetSend())
	t.emitSchedule(s, "")
	t.schedules.Put(s)
}

// awaitPlan clears a copied schedule's next time. The new one will be later than both the present and lastMs.
func (t *tx) awaitPlan(s *store.Schedule, lastMs int64) {
	s.Plan, s.AfterMs, s.NextMs, s.NextNs = 0, max(t.root.WallMs, lastMs), 0, 0
	if !s.Paused {
		s.Plan = t.nextSerial()
	}
}

func (t *tx) emitSchedule(s *store.Schedule, cause string) {
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_SCHEDULE_CHANGED, Name: s.Name, Sender: s.Owner, Cause: cause})
}

func (t *tx) pauseSchedule(req *api.PauseScheduleRequest) (*api.PauseScheduleResponse, *api.Error) {
	s, err := t.findSchedule(req.Name)
	if err != nil {
		return nil, err
	}
	s = proto.CloneOf(s)
	s.Paused = req.Paused
	t.saveSchedule(s)
	return &api.PauseScheduleResponse{Schedule: showSchedule(s, false)}, nil
}

func (t *tx) removeSchedule(req *api.RemoveScheduleRequest) (*api.RemoveScheduleResponse, *api.Error) {
	s, err := t.findSchedule(req.Name)
	if err != nil {
		return nil, err
	}
	t.emitSchedule(s, "it was removed")
	t.schedules.Remove(s)
	return &api.RemoveScheduleResponse{}, nil
}

// showSchedule leaves out the send for the reply to a command, which is stored as its outcome.
func showSchedule(s *store.Schedule, withSend bool) *api.Schedule {
	shown := &api.Schedule{
		Name: s.Name, Cron: s.Cron, TimeZone: s.TimeZone, Overlap: s.Overlap, Paused: s.Paused, Owner: s.Owner,
		NextTime: showTime(s.NextMs), LastTime: showTime(s.LastMs), Sent: s.Sent, Skipped: s.Skipped, Problem: s.Problem,
	}
	_, shown.LastJob, _ = strings.Cut(s.LastJob, "/")
	if withSend {
		shown.Send = sendOf(s)
	}
	return shown
}

func (t *tx) listSchedules(req *api.ListSchedulesRequest) (*api.ListSchedulesResponse, *api.Error) {
	schedules, next, err := listPage(t, t.schedulesIn, t.swarm, req, func(serial uint64) *api.Schedule {
		if s := t.schedules.Get(serial); t.managesSchedule(s) {
			return showSchedule(s, true)
		}
		return nil
	})
	return &api.ListSchedulesResponse{Schedules: schedules, NextPageToken: next}, err
}
