package fsm

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// A workload can state throttles, queue settings and schedules. Each is marked as stated, so that pruning removes only
// what a workload made.

// statedFlow is what a workload's throttles, queues and schedules would be, by name.
type statedFlow struct {
	throttles map[string]*store.Throttle
	queues    map[string]*store.QueueSettings
	schedules map[string]*store.Schedule
}

func workloadDefaults(req *api.ApplyWorkloadRequest) {
	for _, schedule := range req.Workload.GetSchedules() {
		scheduleDefaults(schedule)
	}
}

// collectStated checks a list of requests, and returns the records that they would leave.
func collectStated[Req request, R interface{ GetName() string }](
	what string, requests []Req, wanted func(Req) (R, *api.Error),
) (map[string]R, *api.Error) {
	records := map[string]R{}
	for i, req := range requests {
		record, err := wanted(req)
		if err != nil {
			err.Message = fmt.Sprintf("%s %d: %s", what, i+1, err.Message)
			return nil, err
		}
		if _, twice := records[record.GetName()]; twice || req.GetMeta() != nil {
			return nil, refuse.Invalid("%s %s is listed twice, or has a meta", what, record.GetName())
		}
		records[record.GetName()] = record
	}
	return records, nil
}

func (t *tx) statedFlowOf(workload *api.Workload) (statedFlow, *api.Error) {
	throttles, badThrottle := collectStated("throttle", workload.GetThrottles(), t.wantedThrottle)
	queues, badQueue := collectStated("queue", workload.GetQueues(), func(req *api.SetQueueRequest) (*store.QueueSettings, *api.Error) {
		return t.wantedSettings(&api.SetQueueRequest{
			Queue: req.Queue, Paused: req.Paused, Throttles: req.Throttles, ClearThrottles: len(req.Throttles) == 0,
		})
	})
	schedules, badSchedule := collectStated("schedule", workload.GetSchedules(), t.wantedStatedSchedule)
	return statedFlow{throttles, queues, schedules}, cmp.Or(badThrottle, badQueue, badSchedule)
}

func (t *tx) wantedStatedSchedule(req *api.SetScheduleRequest) (*store.Schedule, *api.Error) {
	req = proto.CloneOf(req)
	// A plan is a read, whose request has had no defaults filled in.
	scheduleDefaults(req)
	req.Paused = req.Paused || t.scheduleByName[name{t.swarm, wire.Fold(req.Name)}].GetPaused()
	return t.wantedSchedule(req)
}

// planFlow adds the changes in an order in which each is possible: a throttle before the queues that use it, and after
// those that give it up.
func (p *planner) planFlow(workload *api.Workload) *api.Error {
	stated, err := p.statedFlowOf(workload)
	if err != nil {
		return err
	}
	plan := func(needed, allowed bool, kind api.ChangeKind, local string) {
		if needed {
			p.add(allowed, &api.Change{Kind: kind, Name: local})
		}
	}
	for _, local := range sortedNames(stated.throttles) {
		want := stated.throttles[local]
		plan(!want.Stated || !proto.Equal(want, p.throttleByName[name{p.swarm, local}]), true, api.ChangeKind_CHANGE_KIND_SET_THROTTLE, local)
	}
	for _, local := range sortedNames(stated.queues) {
		want, live := stated.queues[local], p.settingsOf[name{p.swarm, typeQueue + local}]
		for _, throttle := range want.Throttles {
			if _, err := p.findThrottle(throttle); err != nil && stated.throttles[throttle] == nil {
				return refuse.Invalid("queue %s uses throttle %s, which the workload does not state", local, refuse.Quote(throttle))
			}
		}
		differs := want.Paused != live.GetPaused() || !slices.Equal(want.Throttles, live.GetThrottles()) || holdsUp(live) && !live.Stated
		plan(differs, true, api.ChangeKind_CHANGE_KIND_SET_QUEUE, local)
	}
	added := p.addedAddresses()
	for _, local := range sortedNames(stated.schedules) {
		want := stated.schedules[local]
		differs := !want.Stated || !proto.Equal(want, p.scheduleByName[name{p.swarm, local}])
		if differs {
			err = p.checkStatedSend(sendOf(want), added, stated)
		}
		if err != nil {
			err.Message = fmt.Sprintf("schedule %s: %s", refuse.Quote(local), err.Message)
			return err
		}
		plan(differs, true, api.ChangeKind_CHANGE_KIND_SET_SCHEDULE, local)
	}

	prune := p.consent.GetPrune()
	for _, serial := range p.schedulesIn.IDs(p.swarm) {
		s := p.schedules.Get(serial)
		plan(s.Stated && stated.schedules[s.Name] == nil, prune, api.ChangeKind_CHANGE_KIND_REMOVE_SCHEDULE, s.Name)
	}
	p.queueSettings.Ascend(join(p.swarm, ""), func(q *store.QueueSettings) bool {
		plan(q.Swarm == p.swarm && q.Stated && stated.queues[q.Name] == nil, prune, api.ChangeKind_CHANGE_KIND_RESET_QUEUE, q.Name)
		return q.Swarm == p.swarm
	})
	for _, serial := range p.throttlesIn.IDs(p.swarm) {
		x := p.throttles.Get(serial)
		plan(x.Stated && stated.throttles[x.Name] == nil, prune, api.ChangeKind_CHANGE_KIND_REMOVE_THROTTLE, x.Name)
	}
	return nil
}

// checkStatedSend refuses a schedule's send that would be refused once the rest of its workload had been applied.
func (t *tx) checkStatedSend(send *api.SendRequest, added map[string]bool, stated statedFlow) *api.Error {
	for _, text := range send.To {
		address := addressOf(text)
		if added[address] {
			continue
		}
		if _, err := t.resolveAddress(address); err != nil {
			return err
		}
		settings := cmp.Or(stated.queues[queueOf(address)], t.settingsOf[name{t.swarm, address}])
		for _, local := range settings.GetThrottles() {
			throttle := cmp.Or(stated.throttles[local], t.throttleByName[name{t.swarm, local}])
			if exceedsRate(throttle, send.Cost) {
				return neverStarts(address, whyTooCostly(throttle, send.Cost))
			}
		}
	}
	return nil
}

// addedAddresses returns the agents that the plan adds, and the groups that it gives a member.
func (p *planner) addedAddresses() map[string]bool {
	added := map[string]bool{}
	for _, c := range p.plan.Changes {
		switch c.Kind {
		case api.ChangeKind_CHANGE_KIND_ADD_AGENT:
			added[c.Agent] = true
		case api.ChangeKind_CHANGE_KIND_JOIN_GROUP:
			added[typeGroup+c.Group] = true
		}
	}
	return added
}

func (t *tx) changeFlow(c *api.Change, stated statedFlow) (err *api.Error) {
	switch c.Kind {
	case api.ChangeKind_CHANGE_KIND_SET_THROTTLE:
		stated.throttles[c.Name].Stated = true
		t.saveThrottle(stated.throttles[c.Name], "")
		t.unthrottle(c.Name)
	case api.ChangeKind_CHANGE_KIND_SET_QUEUE:
		stated.queues[c.Name].Stated = true
		err = t.saveSettings(stated.queues[c.Name])
	case api.ChangeKind_CHANGE_KIND_SET_SCHEDULE:
		stated.schedules[c.Name].Stated = true
		err = t.checkScheduledRecipients(sendOf(stated.schedules[c.Name]))
		t.saveSchedule(stated.schedules[c.Name])
	case api.ChangeKind_CHANGE_KIND_REMOVE_SCHEDULE:
		_, err = t.removeSchedule(&api.RemoveScheduleRequest{Name: c.Name})
	case api.ChangeKind_CHANGE_KIND_RESET_QUEUE:
		err = t.saveSettings(&store.QueueSettings{Swarm: t.swarm, Name: c.Name})
	default:
		_, err = t.removeThrottle(&api.RemoveThrottleRequest{Name: c.Name})
	}
	return err
}
