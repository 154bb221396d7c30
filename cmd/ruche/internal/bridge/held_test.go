package bridge_test

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/bridge"
)

func TestARefusedTakeNamesThePauseOrTheThrottle(t *testing.T) {
	s := newSwarm(t)
	lead, ann, ctx := s.join("lead"), s.join("ann"), t.Context()
	id := lead.assign("parse")
	must(s.Operator.SetQueue(ctx, &api.SetQueueRequest{Queue: bridge.Queue, Paused: new(true)}))(t)
	ann.refused("take", args{"id": id}, "is held back: queue "+bridge.Queue+" is paused")
	ann.ok("take", nil, "No task can start: queue "+bridge.Queue+" is paused")

	must(s.Operator.SetThrottle(ctx, &api.SetThrottleRequest{Name: "model"}))(t)
	must(s.Operator.SetQueue(ctx, &api.SetQueueRequest{Queue: bridge.Queue, Paused: new(false), Throttles: []string{"model"}}))(t)
	must(s.Operator.CoolDown(ctx, &api.CoolDownRequest{Throttle: "model", Duration: durationpb.New(time.Hour)}))(t)
	ann.refused("take", args{"id": id}, "is held back: throttle model is closed for another")

	must(s.Operator.SetJob(ctx, &api.SetJobRequest{Job: "study", Paused: new(true)}))(t)
	sent := must(s.Operator.Send(ctx, &api.SendRequest{To: []string{"ann"}, Work: true, Job: "study"}))(t)
	ann.refused("take", args{"id": sent.MessageId}, "is held back: its job or its queue is paused")
}

func TestASuspendedTaskHasNotEnded(t *testing.T) {
	s := newSwarm(t)
	lead, ctx := s.join("lead"), t.Context()
	id := lead.assign("parse")
	worker := s.Connect(s.AddAgent("worker"))
	d := must(worker.Take(ctx, &api.TakeRequest{Queue: bridge.Queue}))(t).Deliveries[0]
	must(worker.Finish(ctx, &api.FinishRequest{
		DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_SUSPENDED, WaitTimeout: durationpb.New(time.Hour),
	}))(t)
	lead.ok("status", nil, f(`%d "parse": suspended for up to`, id), "!which you assigned")
	lead.refused("take", args{"id": id}, "is suspended for up to")
}

func TestAnApproverSeesEveryInputInRepliesOfTheUsualSize(t *testing.T) {
	const drafts = 60
	s := newSwarm(t)
	ann, ctx := s.join("ann"), t.Context()
	worker := s.Connect(s.AddAgent("worker"))
	approval := &api.SendRequest{To: []string{"ann"}, Work: true, WithInputs: true, AfterPolicy: api.AfterPolicy_AFTER_POLICY_ENDED}
	for i := range drafts {
		sent := must(s.Operator.Send(ctx, &api.SendRequest{To: []string{"worker"}, Work: true}))(t)
		approval.After = append(approval.After, sent.MessageId)
		d := must(worker.Take(ctx, &api.TakeRequest{}))(t).Deliveries[0]
		finish := &api.FinishRequest{DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED, Result: f("draft %d.", i)}
		if i == 0 {
			finish.Outcome, finish.Result = api.Outcome_OUTCOME_FAILED, ""
		}
		must(worker.Finish(ctx, finish))(t)
	}
	id := must(s.Operator.Send(ctx, approval))(t).MessageId
	page := string(ann.ok("take", args{"id": id}, f(`Input from task %d \(failed\)`, approval.After[0]), "> draft 1.", "Cut here"))
	seen := page
	for rest := regexp.MustCompile(`offset=(\d+)\]`); rest.MatchString(page); seen += page {
		if len(page) > 5000 {
			t.Fatalf("a reply has %d bytes", len(page))
		}
		page = string(ann.ok("read", args{"id": id, "offset": must(strconv.Atoi(rest.FindStringSubmatch(page)[1]))(t)}))
	}
	if last := f("> draft %d.", drafts-1); !strings.Contains(seen, last) {
		t.Errorf("%q is not in:\n%s", last, seen)
	}
}
