package fsm

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// furthestPlan keeps a planned time from overflowing the calendar clock.
const furthestPlan = 100 * year

const (
	problemRevoked = "its owner has been revoked; set it again"
	problemOverlap = "the job of the last occurrence had not settled"
)

func (t *tx) planSchedule(req *store.PlanScheduleRequest) (*store.PlanScheduleResponse, *api.Error) {
	waiting := t.unplanned.AtOrAfter(noOwner{}, req.Plan)
	if waiting.ID == 0 || waiting.Rank != req.Plan {
		return &store.PlanScheduleResponse{}, nil
	}
	s := proto.CloneOf(t.schedules.Get(waiting.ID))
	if req.NextMs != 0 && req.NextMs <= s.AfterMs {
		return nil, refuse.Invalid("the planned time is not after the last occurrence")
	}
	s.Plan, s.NextMs = 0, req.NextMs
	if req.NextMs == 0 {
		s.Problem = req.Problem
	} else {
		s.NextNs = t.now() + min(max(req.NextMs-t.root.WallMs, 0), furthestPlan.Milliseconds())*int64(time.Millisecond)
	}
	t.schedules.Put(s)
	return &store.PlanScheduleResponse{}, nil
}

// occurrenceOf returns the Send of a schedule's planned occurrence.
func occurrenceOf(s *store.Schedule) *api.SendRequest {
	send := sendOf(s)
	send.Job = cmp.Or(send.Job, s.Name) + time.UnixMilli(s.NextMs).UTC().Format("-20060102T150405Z")
	return send
}

func (m *machine) occurrenceDue() (*store.Schedule, int64) {
	first := m.occurrences.First(noOwner{})
	return m.schedules.Get(first.ID), int64(first.Rank)
}

func (m *machine) runOccurrence(s *store.Schedule, _ int) int {
	t := m.beginAs(s.Swarm, s.Owner)
	defer t.commitChanges()
	send := occurrenceOf(s)
	m.meter.Charge(len(s.Send) / table.BytesPerUnit)
	next := proto.CloneOf(s)
	next.Problem = t.sendOccurrence(s, send)
	if next.Problem == "" {
		next.Sent++
		next.LastMs, next.LastJob = s.NextMs, jobName(s.Owner, send.Job)
	} else {
		next.Skipped++
		// A revocation is for good, so each further occurrence would only fill the log.
		next.Paused = next.Problem == problemRevoked
		t.emitSchedule(next, next.Problem)
	}
	t.awaitPlan(next, s.NextMs)
	t.schedules.Put(next)
	return 1
}

// sendOccurrence sends in the owner's name, under its grants and the swarm's quota. It returns why it could not, or "".
// That text is replicated state, so it holds a refusal's reason and not its wording.
func (t *tx) sendOccurrence(s *store.Schedule, send *api.SendRequest) (problem string) {
	t.agent = t.agentByName[t.self()]
	last := name{t.swarm, s.LastJob}
	switch {
	case t.isRemoving(t.swarm):
		return "its swarm is being removed"
	case s.Owner != actorOperator && (t.agent == nil || t.agent.Revoked):
		return problemRevoked
	case t.isTokenHeld(t.agent.GetRestored()):
		return "its owner's token is held after a restore; an operator admits it with: ruche admin admit-tokens"
	case s.Overlap != api.Overlap_OVERLAP_ALLOW && t.jobs.has(last) && !t.showJob(last).Settled:
		return problemOverlap
	}
	used, reason := t.usage[t.swarm], api.ReasonTooLarge
	t.meter.WithBudget(requestBudget, func() {
		_, err := t.send(send)
		reason = cmp.Or(err, t.checkQuota(used)).GetReason()
	})
	if reason == "" {
		return ""
	}
	t.rollBack()
	return "its send was refused with " + reason
}
