package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestWorkerRunsAndHoldsNoMoreThanItsConcurrency(t *testing.T) {
	const tasks, concurrency = 8, 3
	c := newFixture(t, shared)
	for range tasks {
		c.send(&api.SendRequest{Job: c.name})
	}
	handle, calls := manualHandler(t)
	c.work(client.Worker{Concurrency: concurrency}, handle)
	var busy []running
	for left := tasks; left > 0; left-- {
		for len(busy) < min(concurrency, left) {
			busy = append(busy, await(t, calls))
		}
		got, err := c.planner.GetJob(t.Context(), &api.GetJobRequest{Job: c.name})
		check(t, err)
		if got.Job.Counts.Accepted != uint64(len(busy)) || len(calls) > 0 {
			t.Fatalf("with %d handlers running, the job has %v", len(busy)+len(calls), got.Job.Counts)
		}
		busy[0].answer <- nil
		c.want(busy[0].Delivery, completed, 1, "done")
		busy = busy[1:]
	}
}

func TestStoppingDrains(t *testing.T) {
	t.Parallel()
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	handle, calls := manualHandler(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := inBackground(func() error { return c.run(ctx, client.Worker{TTL: shortTTL, Concurrency: 2}, handle) })
	call := await(t, calls)
	stop()
	// A successor of the same agent waits, however often the draining worker renews.
	nextHandle, nextCalls := manualHandler(t)
	c.work(client.Worker{}, nextHandle)
	for range 3 {
		awaitRenewal(call.Lease(), shortTTL)
	}
	later := c.send(&api.SendRequest{})
	check(t, context.Cause(call.ctx))
	call.answer <- nil
	check(t, await(t, stopped))
	c.want(task, completed, 1, "done")
	await(t, nextCalls).answer <- nil
	c.want(later, completed, 1, "done")
}

func TestAResultThatComesLongAfterTheGraceIsRecorded(t *testing.T) {
	t.Parallel()
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	check(t, c.run(ctx, client.Worker{Grace: time.Millisecond}, func(ctx context.Context, _ *client.Task) (string, error) {
		stop()
		<-ctx.Done()
		time.Sleep(client.CloseTimeout + time.Second)
		return "paid for", nil
	}))
	if got := c.reload(task); got.State != completed || got.Result != "paid for" {
		t.Errorf("the task is %v", got)
	}
}

func TestAWorkerGivesUpOnAReportBeforeKubernetesKillsIt(t *testing.T) {
	if last := client.DefaultGrace + client.CloseTimeout; last >= 30*time.Second {
		t.Errorf("OnError hears of an unrecorded result only after %v", last)
	}
}

func TestAfterTheGraceResultsAreKeptAndTheRestIsHandedBackAtNoCost(t *testing.T) {
	c := newFixture(t, shared)
	answers := map[string]error{
		"finishes": nil, "stops": context.Canceled, "breaks": errBroken,
		"fails every error": client.Fail(context.Canceled), "fails for good": client.Fail(errBroken),
	}
	tasks, started := map[string]*api.Delivery{}, make(chan struct{}, len(answers))
	for body := range answers {
		tasks[body] = c.send(&api.SendRequest{Body: body, MaxAttempts: 1})
	}
	worker := client.Worker{Concurrency: len(answers) + 1, Grace: time.Millisecond}
	stop := c.work(worker, func(ctx context.Context, task *client.Task) (string, error) {
		started <- struct{}{}
		<-ctx.Done()
		if cause := context.Cause(ctx); !errors.Is(cause, client.ErrStopping) {
			t.Errorf("the handler's context has cause %v", cause)
		}
		return "done", answers[task.Body]
	})
	for range answers {
		await(t, started)
	}
	stop()
	for body, want := range map[string]api.DeliveryState{
		"finishes": completed, "stops": pending, "breaks": pending, "fails every error": pending, "fails for good": failed,
	} {
		if got := c.reload(tasks[body]).State; got != want {
			t.Errorf("the task whose handler %s is %v, want %v", body, got, want)
		}
	}
	// The lease is closed, so a successor need not wait.
	_, err := c.worker.OpenLease(t.Context(), &api.OpenLeaseRequest{})
	check(t, err)
}

func TestWorkerReopensALostLeaseAndWaitsOutADeadOne(t *testing.T) {
	t.Parallel()
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	handle, calls := manualHandler(t)
	c.work(client.Worker{Concurrency: 2}, handle)
	first := await(t, calls)
	// Nothing renews this lease.
	_, err := c.worker.OpenLease(t.Context(), &api.OpenLeaseRequest{Takeover: first.LeaseId, Ttl: durationpb.New(shortTTL)})
	check(t, err)
	if cause := ended(first.ctx, t); !errors.Is(cause, client.ErrNotHeld) && api.ReasonOf(cause) != api.ReasonLeaseExpired {
		t.Errorf("the handler's context has cause %v", cause)
	}
	first.answer <- first.ctx.Err()
	c.awaitRefusal(api.ReasonLeaseExpired)
	c.awaitRefusal(api.ReasonLeaseHeld)
	await(t, calls).answer <- nil
	c.want(task, completed, 2, "done")
}

func TestWorkerReturnsPermanentFailures(t *testing.T) {
	t.Parallel()
	handle, calls := manualHandler(t)
	start := func(c *fixture, w client.Worker) <-chan error {
		return inBackground(func() error { return c.run(t.Context(), w, handle) })
	}
	c := newFixture(t, shared)
	wantRefusal(t, await(t, start(c, client.Worker{TTL: time.Millisecond})), api.ReasonInvalid, notApplied)

	c.send(&api.SendRequest{})
	live := start(c, client.Worker{TTL: shortTTL})
	call := await(t, calls)
	wantRefusal(t, await(t, start(c, client.Worker{Grace: time.Millisecond})), api.ReasonLeaseHeld, notApplied)
	check(t, call.ctx.Err())

	_, err := shared.Operator.RevokeAgent(t.Context(), &api.RevokeAgentRequest{Name: c.name})
	check(t, err)
	call.answer <- ended(call.ctx, t)
	wantRefusal(t, await(t, live), api.ReasonUnauthenticated, notApplied)
}

func TestWorkerRetriesCallsThatTimeOut(t *testing.T) {
	setInterval(t, client.WorkerRetryDelay, time.Millisecond)
	passing := []string{api.ReasonNoCoordinator, api.ReasonStaleEpoch, api.ReasonOverloaded, api.ReasonCallCancelled}
	var replies script
	for _, reason := range passing {
		replies = append(replies, refused(reason, 5))
	}
	node := startFake(t, append(replies, refused(api.ReasonForbidden, 5))...)
	err := node.connect(t, client.Config{Timeout: time.Nanosecond}).Work(t.Context(), client.Worker{}, nil)
	wantRefusal(t, err, api.ReasonForbidden, notApplied)
}

func TestLapseCostsNeitherAResultNorAnAttempt(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	c := newFixture(t, cluster)
	slow, claiming := c.send(&api.SendRequest{}), c.send(&api.SendRequest{Body: "claim", MaxAttempts: 1})
	handle, calls := manualHandler(t)
	claimed := make(chan struct{}, 1)
	c.work(client.Worker{TTL: shortTTL, Concurrency: 2}, func(ctx context.Context, task *client.Task) (string, error) {
		if task.Body != "claim" {
			return handle(ctx, task)
		}
		if task.Attempt > 1 {
			return "done", nil
		}
		claim, err := task.Lease().Claim(ctx, claimOf("name:"+c.name))
		if err != nil {
			return "", err
		}
		held := task.Lease().Holding(claim.Fence)
		claimed <- struct{}{}
		<-held.Done()
		return "", held.Err()
	})
	call := await(t, calls)
	await(t, claimed)

	// The cluster clock stops with the node, so the lease survives.
	check(t, cluster.Nodes[0].Stop())
	if cause := ended(call.ctx, t); !errors.Is(cause, client.ErrLapsed) {
		t.Fatalf("the handler's context has cause %v", cause)
	}
	cluster.Nodes[0].Start()
	c.want(claiming, completed, 2, "done")
	// Give the renewals time to hand the other task back, which they must not.
	awaitRenewal(call.Lease(), shortTTL)
	call.answer <- nil
	c.want(slow, completed, 1, "done")
}

func testWorkerAcrossStop(t *testing.T, cluster *testcluster.Cluster) {
	const ttl = 15 * time.Second
	c := newFixture(t, cluster)
	before := c.send(&api.SendRequest{})
	handle, calls := manualHandler(t)
	c.work(client.Worker{TTL: ttl, Concurrency: 2}, handle)
	call := await(t, calls)
	leader := cluster.Leader()
	check(t, leader.Stop())
	defer leader.Start()

	after := c.send(&api.SendRequest{})
	await(t, calls).answer <- nil
	c.want(after, completed, 1, "done")
	awaitRenewal(call.Lease(), ttl)
	check(t, context.Cause(call.ctx))
	call.answer <- nil
	c.want(before, completed, 1, "done")
}

func testOnCompleteAcrossLostReply(t *testing.T, cluster *testcluster.Cluster) {
	c := newFixture(t, cluster)
	via := cluster.Others(cluster.Leader())[0]
	c.planner = cluster.Connect(cluster.OperatorToken, cluster.Others(via)...)
	name, token := newAgent(cluster)
	config := cluster.Config(token, via)
	// The call gives up at once, so it is the worker that must send it again.
	config.Timeout = time.Nanosecond
	c.worker = cluster.ConnectWith(config)
	task := c.send(&api.SendRequest{})
	handle, calls := manualHandler(t)
	stop := c.work(client.Worker{TTL: time.Hour}, handle)
	call := await(t, calls)
	call.OnComplete(sendStep(name, "follow-up"))

	via.Clients.MuteAccepted()
	call.answer <- nil
	c.want(task, completed, 1, "done")
	via.Clients.Heal()
	c.awaitRefusal(api.ReasonOutcomeUnknown)
	// The worker takes the next task only once it has settled this one.
	c.send(&api.SendRequest{})
	await(t, calls).answer <- nil
	stop()
	wantOneMessage(t, cluster.Connect(token), "follow-up")
}
