package cluster

import (
	"cmp"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/cron"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// Only the coordinator reads cron expressions and time zones. It logs the time of each schedule's next occurrence,
// so replicas agree even if their time zone data does not.

// maxPlans bounds the schedules that are planned between two entries.
const maxPlans = 64

// checkSchedules refuses a request that states a schedule which could not be planned. As with every operation, a caller
// that is unknown is refused for that first.
func (n *Node) checkSchedules(swarm string, request *fsm.Request) (refusal *api.Error) {
	for _, schedule := range request.Schedules() {
		if _, err := cron.Parse(schedule.GetCron(), schedule.GetTimeZone()); err != nil {
			if swarm == "" {
				n.replica.read(func(m fsm.Machine) { refusal = m.Admit(request) })
			}
			return cmp.Or(refusal, refuse.Invalid("schedule %s: %v", refuse.Quote(schedule.GetName()), err))
		}
	}
	return nil
}

// planSchedules proposes the next time of each schedule that waits for one. Plans are numbered in the order in which
// they are asked for, so lastPlan keeps any from being proposed twice in an epoch. The next epoch makes those that are lost.
//
// The commands take the renewals' lane, so that a swarm with a backlog cannot hold up the plans of the others.
func (p *proposer) planSchedules(unplanned []fsm.Unplanned) {
	for _, schedule := range unplanned {
		if schedule.Plan <= p.lastPlan {
			continue
		}
		p.lastPlan = schedule.Plan
		done := func(reply Reply) {
			if reply.Err != nil && reply.Err.Reason != api.ReasonNoCoordinator {
				p.node.log.Warn("a schedule may have to wait for the next coordinator to plan it", "swarm", schedule.Swarm, "error", reply.Err)
			}
		}
		request, refusal := p.node.prepareOwn("PlanSchedule", planOf(schedule))
		if refusal != nil {
			done(Reply{Err: refusal})
			continue
		}
		p.queue.addWoken(&call{Request: request, ctx: p.node.ctx, done: done, swarm: schedule.Swarm, priority: true})
	}
}

func planOf(schedule fsm.Unplanned) *store.PlanScheduleRequest {
	parsed, err := cron.Parse(schedule.Cron, schedule.TimeZone)
	if err != nil {
		// The coordinator that accepted it may have had newer time zone data.
		return &store.PlanScheduleRequest{Plan: schedule.Plan, Problem: err.Error()}
	}
	next := parsed.Next(schedule.After)
	if next.IsZero() {
		return &store.PlanScheduleRequest{Plan: schedule.Plan, Problem: "it has no further occurrence"}
	}
	return &store.PlanScheduleRequest{Plan: schedule.Plan, NextMs: next.UnixMilli()}
}
