//go:build system && unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// oldJobs maps each job's name to its tasks. A task's body is the exit code of its first run.
var oldJobs = map[string]string{
	"done": `{"step": "a", "body": "0"}
		{"step": "b", "body": "0", "afterSteps": ["a"]}`,
	"failed": `{"step": "fetch", "body": "0"}
		{"step": "build", "body": "65", "afterSteps": ["fetch"]}
		{"step": "test", "body": "0", "afterSteps": ["build"]}
		{"step": "ship", "body": "0", "afterSteps": ["test"]}`,
	"dead": `{"step": "a", "body": "1", "maxAttempts": 1}
		{"step": "b", "body": "0", "afterSteps": ["a"]}`,
}

const oldDelay = 24 * time.Hour

// oldState is what the last release stored, and nothing touches during the upgrade.
type oldState struct {
	planner *mixedCluster
	client  *client.Client
	// keyed is commands with idempotency keys, and first what each gave.
	keyed [][]string
	first []proto.Message
	// delayed is a task that was sent at delayedAt or soon after.
	delayed   uint64
	delayedAt time.Time
	before    []proto.Message
}

func storeOldState(c *mixedCluster) *oldState {
	token := c.oldField("token", "agent", "add", "planner")
	s := &oldState{planner: c.as(token), client: c.connect(token)}
	worker := startOldWorker(c, "first", "exit $(cat)")
	for job := range oldJobs {
		s.submit(job)
	}
	for job, want := range map[string]int{"done": 0, "failed": 10, "dead": 10} {
		if code := s.planner.startOld("job", "wait", job).wait(); code != want {
			c.t.Fatalf("waiting for job %s gave %d", job, code)
		}
	}
	worker.signal(syscall.SIGTERM)
	worker.wait()

	s.delayedAt = time.Now()
	s.keyed = [][]string{
		{"send", "queue:later", "--job", "later", "--body", "tomorrow", "--delay", oldDelay.String(), "--idempotency-key", "later"},
		{"put", "plan", "Draft A", "--parent", "0", "--idempotency-key", "draft"},
	}
	sent := oldReply(s.planner, &api.SendResponse{}, s.keyed[0]...)
	s.first = []proto.Message{sent, oldReply(s.planner, &api.PutResponse{}, s.keyed[1]...)}
	s.delayed = sent.MessageId
	s.loseWrite()
	s.planner.runOld("claim", "path:docs/**", "--ttl", "1h")
	s.before = s.read()
	return s
}

func startOldWorker(c *mixedCluster, name, script string) *process {
	agent := c.as(c.oldField("token", "agent", "add", name))
	return agent.startOld("work", "--queue", "builds", "--", "sh", "-c", script)
}

func (s *oldState) submit(job string) {
	path := filepath.Join(s.planner.home, job+".jsonl")
	if err := os.WriteFile(path, []byte(oldJobs[job]), 0o600); err != nil {
		s.planner.t.Fatal(err)
	}
	s.planner.runOld("submit", path, "--queue", "builds")
}

// loseWrite leaves one conflict, however often it is called.
func (s *oldState) loseWrite() {
	p := s.planner.startOld("put", "plan", "Draft B", "--parent", "0", "--idempotency-key", "loser")
	if p.wait() == 0 || !strings.Contains(p.stderr(), api.ReasonConflict) {
		s.planner.t.Fatalf("a write that should lose gave: %s%s", p.stdout(), p.stderr())
	}
}

// read returns the state in the terms that both builds have.
func (s *oldState) read() (state []proto.Message) {
	t := s.planner.t
	for _, job := range must(s.client.ListJobs(t.Context(), &api.ListJobsRequest{}))(t).Jobs {
		state = append(state, &api.Job{Name: job.Name, Counts: job.Counts, Settled: job.Settled})
		for _, result := range must(s.client.ListResults(t.Context(), &api.ListResultsRequest{Job: job.Name}))(t).Results {
			state = append(state, result)
		}
	}
	for _, conflict := range must(s.client.ListConflicts(t.Context(), &api.ListConflictsRequest{}))(t).Conflicts {
		state = append(state, conflict)
	}
	for _, claim := range must(s.client.ListClaims(t.Context(), &api.ListClaimsRequest{Agent: "planner"}))(t).Claims {
		state = append(state, claim)
	}
	return append(state, must(s.client.Get(t.Context(), &api.GetRequest{Key: "plan"}))(t).Entry)
}

// checkKept repeats all that is safe to repeat, and wants nothing to have changed.
func (s *oldState) checkKept() {
	t := s.planner.t
	t.Helper()
	for i, args := range s.keyed {
		again := oldReply(s.planner, s.first[i].ProtoReflect().New().Interface(), args...)
		replayed := again.(interface{ GetHeader() *api.Header }).GetHeader().GetReplayed()
		if !replayed || identityOf(again) != identityOf(s.first[i]) {
			t.Errorf("%q first gave {%v}, and now {%v}", args, s.first[i], again)
		}
	}
	s.loseWrite()
	for job := range oldJobs {
		s.submit(job)
	}
	if now := s.read(); fmt.Sprint(now) != fmt.Sprint(s.before) {
		t.Errorf("the state was\n%v\nand is now\n%v", s.before, now)
	}
	delayed := must(s.client.GetMessage(t.Context(), &api.GetMessageRequest{MessageId: s.delayed}))(t).Deliveries[0]
	// The clocks count in milliseconds, and differ by a few.
	least := oldDelay - time.Since(s.delayedAt) - time.Second
	if left := delayed.AvailableIn.AsDuration(); left < least || left > oldDelay {
		t.Errorf("the delayed task has %v left, and should have at least %v", left, least)
	}
}

func identityOf(reply proto.Message) uint64 {
	if sent, ok := reply.(*api.SendResponse); ok {
		return sent.MessageId
	}
	return reply.(*api.PutResponse).Entry.Revision
}

// checkRequeue needs level 2, at which a failed task can run again with the dependants that it cancelled.
func (s *oldState) checkRequeue(c *mixedCluster) {
	t := c.t
	outcomeOf := func(job string) api.JobOutcome {
		request := &api.GetJobRequest{Job: job, Wait: durationpb.New(patience)}
		return must(s.client.GetJob(t.Context(), request))(t).Job.Outcome
	}
	if outcome := outcomeOf("done"); outcome != api.JobOutcome_JOB_OUTCOME_COMPLETED {
		t.Errorf("job done is %v", outcome)
	}
	startOldWorker(c, "second", `printf %s "$RUCHE_JOB/$RUCHE_STEP " >>ran`)
	for _, job := range []string{"failed", "dead"} {
		if outcome := outcomeOf(job); outcome != api.JobOutcome_JOB_OUTCOME_FAILED {
			t.Errorf("job %s is %v", job, outcome)
		}
		s.planner.runOld("requeue", "--job", job)
		s.planner.runOld("job", "wait", job)
		if outcome := outcomeOf(job); outcome != api.JobOutcome_JOB_OUTCOME_COMPLETED {
			t.Errorf("after its requeue, job %s is %v", job, outcome)
		}
	}
	ran := string(must(os.ReadFile(filepath.Join(c.home, "ran")))(t))
	if ran != "failed/build failed/test failed/ship dead/a dead/b " {
		t.Errorf("the requeues ran %s", ran)
	}
}
