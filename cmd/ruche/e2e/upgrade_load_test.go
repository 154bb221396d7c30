//go:build system && unix

package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ruchehq/ruche/api"
)

// oldLoad is clients of the last release, which run from before the upgrade until after it.
type oldLoad struct {
	c       *mixedCluster
	planner *mixedCluster
	// program commits under a lease, worker is "ruche work", and lock is "ruche lock".
	program, worker, lock *process
	// sent counts the tasks that the command line has sent to the worker.
	sent        atomic.Int64
	sending     sync.Mutex
	stopSending func()
	// held is the leases' ids and the claims' fences at the start.
	held string
}

func startOldLoad(c *mixedCluster) *oldLoad {
	agent := func(name string) *mixedCluster { return c.as(c.oldField("token", "agent", "add", name)) }
	l := &oldLoad{c: c, planner: agent("streamer")}
	agent("reader")
	l.planner.runOld("send", "queue:long", "--job", "long", "--body", "held throughout")
	l.program = c.launch(agent("program").program(c.release.program))
	ttl := patience.String()
	l.worker = agent("shouter").startOld("work", "--queue", "shout", "--ttl", ttl, "--", "tr", "a-z", "A-Z")
	l.lock = agent("deployer").startOld("lock", "name:deploy", "--ttl", ttl, "--", "sh", "-c", "echo held; exec sleep 600")

	ctx, cancel := context.WithCancel(c.t.Context())
	var sender sync.WaitGroup
	sender.Go(func() { l.send(ctx) })
	l.stopSending = func() {
		cancel()
		sender.Wait()
	}
	c.t.Cleanup(l.stopSending)

	eventually(c.t, "the lock is held", func() bool { return l.lock.stdout() != "" })
	l.awaitMore()
	l.held = l.holdings()
	return l
}

// send runs one process of the command line after another.
func (l *oldLoad) send(ctx context.Context) {
	for ctx.Err() == nil {
		step := fmt.Sprint("task-", l.sent.Load())
		send := l.planner.program(l.c.release.ruche, "send", "queue:shout", "--job", "stream", "--step", step, "--body", step)
		l.sending.Lock()
		out, err := send.CombinedOutput()
		l.sending.Unlock()
		if err != nil {
			l.c.t.Errorf("sending %s: %v: %s", step, err, out)
			return
		}
		l.sent.Add(1)
		time.Sleep(5 * askEvery)
	}
}

// whileNotSending is for a time with no node at all, in which a new process of the last release gives up at once.
func (l *oldLoad) whileNotSending(do func()) {
	l.sending.Lock()
	defer l.sending.Unlock()
	do()
}

func (l *oldLoad) commits() []string {
	lines := strings.Split(l.program.stdout(), "\n")
	return lines[:len(lines)-1]
}

// awaitMore returns once every client has got more done.
func (l *oldLoad) awaitMore() {
	l.c.t.Helper()
	l.awaitCommits(10)
	goal := uint64(l.sent.Load()) + 1
	operator := l.c.connect(l.c.operatorToken)
	defer operator.Close()
	l.await("another task is sent and completed", func() bool {
		// There is no job before its first task.
		job, _ := operator.GetJob(l.c.t.Context(), &api.GetJobRequest{Job: "stream", Sender: "streamer"})
		return job.GetJob().GetCounts().GetCompleted() >= goal
	})
}

func (l *oldLoad) awaitCommits(more int) {
	l.c.t.Helper()
	goal := len(l.commits()) + more
	l.await("the program has committed more", func() bool { return len(l.commits()) >= goal })
}

func (l *oldLoad) await(what string, done func() bool) {
	l.c.t.Helper()
	eventually(l.c.t, what, func() bool {
		if l.c.t.Failed() || !l.program.running() || !l.worker.running() || !l.lock.running() {
			l.c.t.Fatalf("stopped waiting until %s, since a client or a check has failed", what)
		}
		return done()
	})
}

func (l *oldLoad) holdings() string {
	operator := l.c.connect(l.c.operatorToken)
	var held []string
	for _, lease := range must(operator.ListLeases(l.c.t.Context(), &api.ListLeasesRequest{}))(l.c.t).Leases {
		held = append(held, fmt.Sprint(lease.Agent, " has lease ", lease.Id))
	}
	for _, claim := range must(operator.ListClaims(l.c.t.Context(), &api.ListClaimsRequest{}))(l.c.t).Claims {
		held = append(held, fmt.Sprint(claim.Agent, " has claim ", claim.Fence))
	}
	return strings.Join(held, ", ")
}

// stopAndCheck wants all that the clients were told to be true still.
func (l *oldLoad) stopAndCheck() {
	t := l.c.t
	if now := l.holdings(); now != l.held {
		t.Errorf("before the upgrade, %s; and now, %s", l.held, now)
	}
	l.stopSending()
	// Before it exits, the program repeats each of its keyed commits, and finishes its task.
	l.program.signal(syscall.SIGTERM)
	if code := l.program.wait(); code != 0 {
		t.Errorf("the program exited with %d", code)
	}
	l.planner.runOld("job", "wait", "long")
	l.planner.runOld("job", "wait", "stream")
	l.checkCommits()
	l.checkTasks()
	t.Logf("read back %d commits and %d tasks", len(l.commits()), l.sent.Load())
}

// checkCommits wants each commit's key, and its message exactly once.
func (l *oldLoad) checkCommits() {
	t, operator := l.c.t, l.c.connect(l.c.operatorToken)
	var mail []*api.Delivery
	for list := (&api.ListDeliveriesRequest{Agent: "reader", Limit: 1000}); ; {
		page := must(operator.ListDeliveries(t.Context(), list))(t)
		mail = append(mail, page.Deliveries...)
		list.PageToken = page.NextPageToken
		if list.PageToken == "" {
			break
		}
	}
	commits := l.commits()
	if len(mail) != len(commits) {
		t.Fatalf("%d commits sent %d messages", len(commits), len(mail))
	}
	for i, acknowledged := range commits {
		entry := must(operator.Get(t.Context(), &api.GetRequest{Key: mail[i].Subject}))(t).Entry
		if stored := fmt.Sprint(entry.Value, " ", entry.Revision, " ", mail[i].MessageId); stored != acknowledged {
			t.Fatalf("%q was acknowledged, and reads back as %q", acknowledged, stored)
		}
	}
}

// checkTasks wants each task to have been completed by its first attempt.
func (l *oldLoad) checkTasks() {
	t, count := l.c.t, int64(0)
	results := &api.ListResultsRequest{Job: "stream", Sender: "streamer"}
	for result, err := range l.c.connect(l.c.operatorToken).Results(t.Context(), results) {
		d := must(result, err)(t).Delivery
		if d.Result != strings.ToUpper(d.Step) || d.Attempt != 1 {
			t.Errorf("a task ended as {%v}", d)
		}
		count++
	}
	if count != l.sent.Load() {
		t.Errorf("%d tasks have %d results", l.sent.Load(), count)
	}
}
