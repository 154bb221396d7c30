package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func scheduleOf(name, cron, zone string) *api.SetScheduleRequest {
	return &api.SetScheduleRequest{
		Name: name, Cron: cron, TimeZone: zone, Overlap: api.Overlap_OVERLAP_ALLOW, Send: &api.SendRequest{To: []string{"queue:q"}},
	}
}

func listSchedules(t *testing.T, c *testcluster.Cluster) []*api.Schedule {
	t.Helper()
	return must(c.Operator.ListSchedules(t.Context(), &api.ListSchedulesRequest{Limit: 1000}))(t).Schedules
}

// awaitPlan returns the only schedule, once its next time is later than the one given.
func awaitPlan(t *testing.T, c *testcluster.Cluster, after time.Time) (schedule *api.Schedule) {
	t.Helper()
	c.Eventually("the schedule to be planned", func() bool {
		schedule = listSchedules(t, c)[0]
		return schedule.NextTime != nil && schedule.NextTime.AsTime().After(after)
	})
	return schedule
}

type occurrence struct {
	due, sent time.Time
}

// occurrences pauses the schedule "tick", checks that it has sent nothing twice, and returns what it has sent.
func occurrences(t *testing.T, c *testcluster.Cluster) (all []occurrence) {
	t.Helper()
	paused := must(c.Operator.PauseSchedule(t.Context(), &api.PauseScheduleRequest{Name: "tick", Paused: true}))(t).Schedule
	taken := must(c.Connect(c.AddAgent("worker")).Take(t.Context(), &api.TakeRequest{Queue: "q", Limit: 1000}))(t)
	for i, d := range taken.Deliveries {
		all = append(all, occurrence{must(time.Parse("tick-20060102T150405Z", d.Job))(t), d.Stamps[0].Time.AsTime()})
		if i > 0 && !all[i].due.After(all[i-1].due) {
			t.Errorf("an occurrence is repeated or out of order: %v", all)
		}
	}
	if paused.Sent != uint64(len(all)) || paused.Skipped != 0 {
		t.Errorf("there are %d tasks for %v", len(all), paused)
	}
	return all
}

func TestAScheduleThatCannotBePlannedIsRefused(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 2})
	operator := c.Connect(c.OperatorToken, c.Others(c.Leader())[0])
	for cause, bad := range map[string]*api.SetScheduleRequest{
		"five fields": scheduleOf("bad", "daily", ""), "never occurs": scheduleOf("bad", "0 0 30 2 *", ""),
		"is not known": scheduleOf("bad", "@daily", "Local"), "at least a second": scheduleOf("bad", "@every 10ms", ""),
	} {
		workload := &api.Workload{Record: "{}", Schedules: []*api.SetScheduleRequest{scheduleOf("good", "@daily", ""), bad}}
		_, set := operator.SetSchedule(t.Context(), bad)
		_, planned := operator.PlanWorkload(t.Context(), &api.PlanWorkloadRequest{Workload: workload})
		_, applied := operator.ApplyWorkload(t.Context(), &api.ApplyWorkloadRequest{Workload: workload})
		for _, err := range []error{set, planned, applied} {
			if api.ReasonOf(err) != api.ReasonInvalid || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), `schedule "bad"`) {
				t.Errorf("got %v, want %q", err, cause)
			}
		}
	}
	if left := listSchedules(t, c); len(left) != 0 {
		t.Errorf("these were stored: %v", left)
	}
}

func TestEachScheduleIsPlannedOnceAndThenNeedsNoEntries(t *testing.T) {
	const count = 200
	c := start(t, testcluster.Options{Nodes: 1})
	kolkata := time.FixedZone("", (5*60+30)*60)
	hour := (time.Now().In(kolkata).Hour() + 12) % 24
	workload := &api.Workload{Record: "{}"}
	for i := range count {
		workload.Schedules = append(workload.Schedules, scheduleOf(fmt.Sprint("s", i), fmt.Sprintf("0 %d * * *", hour), "Asia/Kolkata"))
	}
	awaitSilentLog(c, time.Second)
	before := metricsOf(t, c.Nodes[0])["ruche_batch_commands"]
	must(c.Operator.ApplyWorkload(t.Context(), &api.ApplyWorkloadRequest{Workload: workload}))(t)
	awaitSilentLog(c, 1500*time.Millisecond)
	if commands := metricsOf(t, c.Nodes[0])["ruche_batch_commands"] - before; commands != 1+count {
		t.Errorf("a workload of %d schedules took %v commands", count, commands)
	}
	schedules := listSchedules(t, c)
	if len(schedules) != count {
		t.Fatalf("there are %d schedules", len(schedules))
	}
	for _, s := range schedules {
		if next := s.NextTime.AsTime().In(kolkata); next.Hour() != hour || next.Minute() != 0 || next.Before(time.Now()) {
			t.Fatalf("got %v, want %d o'clock in Kolkata", s, hour)
		}
	}
}

func TestTheNextCoordinatorMakesAPlanThatWasLost(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	request := prepare(t, c.OperatorToken, scheduleOf("tick", "@every 24h", ""))
	var old *testcluster.Node
	c.Eventually("a coordinator to be cut off as it replies", func() bool {
		c.AwaitHealthy()
		old = c.Leader()
		stored := make(chan bool, 1)
		// The reply is given before the next entry is built, so the plan reaches no other node.
		return old.Running.Submit(t.Context(), "", request, func(reply cluster.Reply) {
			if reply.Err == nil {
				old.Peers.Cut()
			}
			stored <- reply.Err == nil
		}) && <-stored
	})
	stop(t, old)
	awaitPlan(t, c, time.Now())
}

func TestEachOccurrenceIsSentOnceAcrossAFailoverAndARestart(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	must(c.Operator.SetSchedule(t.Context(), scheduleOf("tick", "* * * * * *", "Europe/Paris")))(t)
	var planned []time.Time
	notePlan := func() { planned = append(planned, awaitPlan(t, c, time.Now()).NextTime.AsTime()) }
	// The coordinator stops before an occurrence, and then as one falls due.
	for _, early := range []time.Duration{time.Second, 0} {
		c.AwaitHealthy()
		old := c.Leader()
		notePlan()
		time.Sleep(time.Until(planned[len(planned)-1]) - early)
		stop(t, old)
		notePlan()
		old.Start()
	}
	notePlan()
	stop(t, c.Nodes...)
	for _, n := range c.Nodes {
		n.Start()
	}
	notePlan()
	awaitPlan(t, c, planned[len(planned)-1])

	sent := occurrences(t, c)
	for _, at := range planned {
		if !slices.ContainsFunc(sent, func(o occurrence) bool { return o.due.Equal(at) }) {
			t.Errorf("%v was planned, and is not among %v", at, sent)
		}
	}
	awaitSameState(c)
}

func TestAnOutageIsMadeUpWithOneRun(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	must(c.Operator.SetSchedule(t.Context(), scheduleOf("tick", "* * * * * *", "")))(t)
	awaitPlan(t, c, time.Now())
	stop(t, c.Nodes...)
	time.Sleep(4 * time.Second)
	restarted := time.Now().Truncate(time.Millisecond)
	c.Nodes[0].Start()
	regular := awaitPlan(t, c, restarted).NextTime.AsTime()
	awaitPlan(t, c, regular)

	sent, madeUp := occurrences(t, c), 0
	for _, o := range sent {
		if o.due.Before(restarted) && !o.sent.Before(restarted) {
			madeUp++
		}
	}
	if madeUp != 1 || sent[len(sent)-1].due.Before(regular) {
		t.Errorf("%d runs made up for an outage that ended at %v: %v", madeUp, restarted, sent)
	}
}

func TestAScheduleGoesOnAfterItsSwarmWasFarOverItsQuota(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	setLimits := func(limits *api.Limits) {
		must(c.Operator.SetLimits(t.Context(), &api.SetLimitsRequest{Limits: limits}))(t)
	}
	writeKeys(t, c.Connect(c.AddAgent("writer")), "k", 50)
	must(c.Operator.SetSchedule(t.Context(), scheduleOf("tick", "* * * * * *", "")))(t)
	setLimits(&api.Limits{StateBytes: 1 << 10, BodyBytes: 1 << 10})
	var full *api.Schedule
	c.Eventually("two occurrences to be refused", func() bool {
		full = listSchedules(t, c)[0]
		return full.Skipped >= 2
	})
	setLimits(&api.Limits{StateBytes: 1 << 30})
	c.Eventually("an occurrence to be sent", func() bool { return listSchedules(t, c)[0].Sent > full.Sent })
}
