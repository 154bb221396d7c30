package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// steps makes one task of each spec: its name, then those that it waits for.
func (c *fixture) steps(specs ...string) (steps []*api.SendRequest) {
	for _, spec := range specs {
		names := strings.Split(spec, " ")
		steps = append(steps, &api.SendRequest{To: []string{"queue:" + c.name}, Step: names[0], AfterSteps: names[1:], MaxAttempts: 1})
	}
	return steps
}

func (c *fixture) numberedSteps(count int) (steps []*api.SendRequest) {
	for i := range count {
		steps = append(steps, c.steps(fmt.Sprint("s", i))...)
	}
	return steps
}

func (c *fixture) submit(steps []*api.SendRequest) []*api.SendResponse {
	c.t.Helper()
	replies, err := c.planner.Submit(c.t.Context(), c.name, steps, nil)
	check(c.t, err)
	return replies
}

func (c *fixture) job() *api.Job {
	c.t.Helper()
	got, err := c.planner.GetJob(c.t.Context(), &api.GetJobRequest{Job: c.name})
	check(c.t, err)
	return got.Job
}

// results returns each result as "step:STATE", and the last one's revision. It stops after most.
func (c *fixture) results(req *api.ListResultsRequest, most int) (results []string, revision uint64) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), waitTimeout)
	defer cancel()
	req.Job = c.name
	for result, err := range c.planner.Results(ctx, req) {
		check(c.t, err)
		state := strings.TrimPrefix(result.Delivery.State.String(), "DELIVERY_STATE_")
		results, revision = append(results, result.Delivery.Step+":"+state), result.Revision
		if len(results) == most {
			break
		}
	}
	return results, revision
}

func (c *fixture) wantResults(req *api.ListResultsRequest, want ...string) {
	c.t.Helper()
	if got, _ := c.results(req, -1); !slices.Equal(got, want) {
		c.t.Errorf("the results are %v, want %v", got, want)
	}
}

// byStep is a handler that does what its step's name says.
func byStep(_ context.Context, task *client.Task) (string, error) {
	switch task.Step {
	case "dies":
		return "", errBroken
	case "fails":
		return "", client.Fail(errBroken)
	}
	return "done", nil
}

func wantStepError(t *testing.T, err error, index int, step, reason string) {
	t.Helper()
	var at *client.StepError
	if !errors.As(err, &at) || at.Index != index || at.Step != step || api.ReasonOf(err) != reason {
		t.Fatalf("got %v, want %s at %d, %q", err, reason, index, step)
	}
}

func TestSubmitSendsPrerequisitesFirstAndRepliesInTheOrderGiven(t *testing.T) {
	c := newFixture(t, shared)
	steps := c.steps("ship test lint", "test build", "lint", "build", "notes")
	for i, reply := range c.submit(steps) {
		got, err := c.planner.GetMessage(t.Context(), &api.GetMessageRequest{MessageId: reply.MessageId})
		check(t, err)
		if got.Message.Step != steps[i].Step || len(got.Message.After) != len(steps[i].AfterSteps) || steps[i].Job != "" {
			t.Errorf("step %v became %v", steps[i], got.Message)
		}
	}
	// A later Submit can wait for an earlier one's steps.
	c.submit(c.steps("tell ship"))
	c.work(client.Worker{}, byStep)
	c.wantResults(&api.ListResultsRequest{},
		"build:COMPLETED", "lint:COMPLETED", "notes:COMPLETED", "test:COMPLETED", "ship:COMPLETED", "tell:COMPLETED")
}

func TestSubmitSendsNothingOfABadPlan(t *testing.T) {
	c := newFixture(t, shared)
	for _, test := range []struct {
		steps []*api.SendRequest
		index int
		step  string
	}{
		{c.steps("a", "b c", "c d", "d c"), 2, "c"},
		{c.steps("a", "b b"), 1, "b"},
		{c.steps("a", "b", "a"), 2, "a"},
		{c.steps("a", ""), 1, ""},
		{append(c.steps("a"), nil), 1, ""},
	} {
		_, err := c.planner.Submit(t.Context(), c.name, test.steps, nil)
		wantStepError(t, err, test.index, test.step, api.ReasonInvalid)
	}
	_, err := c.planner.Submit(t.Context(), "", c.steps("a"), nil)
	wantRefusal(t, err, api.ReasonInvalid, notApplied)

	var ending error
	for _, err := range c.planner.Results(t.Context(), &api.ListResultsRequest{Job: c.name}) {
		ending = err
	}
	wantRefusal(t, ending, api.ReasonNotFound, notApplied)
}

func TestInterruptedSubmitResumesWithTheSameIds(t *testing.T) {
	t.Parallel()
	c := newFixture(t, shared)
	steps := c.numberedSteps(600)
	ctx, interrupt := context.WithCancel(t.Context())
	var sent int
	first, err := c.planner.Submit(ctx, c.name, steps, func(n int) {
		sent = n
		interrupt()
	})
	if !errors.Is(err, context.Canceled) || sent == 0 || slices.Index(first, nil) != sent {
		t.Fatalf("got %v after %d steps, and %d replies", err, sent, slices.Index(first, nil))
	}
	// All that was sent completes, and the job is still no success.
	c.work(client.Worker{}, byStep)
	c.results(&api.ListResultsRequest{}, sent)
	if job := c.job(); !job.Open || job.Settled || job.Outcome != api.JobOutcome_JOB_OUTCOME_RUNNING {
		t.Errorf("half sent, the job is %v", job)
	}
	second, third := c.submit(steps), c.submit(steps)
	for i := range steps {
		if second[i].Existing != (i < sent) || i < sent && second[i].MessageId != first[i].MessageId ||
			!third[i].Existing || third[i].MessageId != second[i].MessageId {
			t.Fatalf("step %d got %v, then %v, then %v", i, first[i], second[i], third[i])
		}
	}
	if job := c.job(); job.Counts.Total != uint64(len(steps)) || job.Open {
		t.Errorf("the job is %v", job)
	}
}

func TestResubmitEndsTheSameSubmissionWhateverIsKnown(t *testing.T) {
	c := newFixture(t, shared)
	c.submit(c.steps("old"))
	steps := c.steps("new", "old", "lost")
	steps[2].To, steps[2].Work = []string{"nobody"}, true
	_, err := c.planner.Resubmit(t.Context(), c.name, steps, map[string]bool{"old": true}, nil)
	wantStepError(t, err, 2, "lost", api.ReasonUnknownRecipient)
	if job := c.job(); !job.Open || job.Counts.Total != 2 {
		t.Fatalf("refused halfway, the job is %v", job)
	}
	_, err = c.planner.Resubmit(t.Context(), c.name, c.steps("new", "old", "lost"), map[string]bool{"old": true, "new": true}, nil)
	check(t, err)
	if job := c.job(); job.Open {
		t.Errorf("after the rerun, the job is %v", job)
	}
}

func TestSubmitWaitsUntilAJobOfTheSameNameHasBeenDropped(t *testing.T) {
	c := newFixture(t, shared)
	c.submit(c.numberedSteps(10_000))
	_, err := c.planner.Cancel(t.Context(), &api.CancelRequest{Job: c.name})
	check(t, err)
	shared.Eventually("the job to settle", func() bool { return c.job().Settled })
	_, err = c.planner.Purge(t.Context(), &api.PurgeRequest{Job: c.name})
	check(t, err)
	if c.submit(c.steps("s9999"))[0].Existing || c.job().Counts.Total != 1 {
		t.Errorf("the new job is %v", c.job())
	}
}

func TestSubmitNamesTheStepAtFault(t *testing.T) {
	for reason, spoil := range map[string]func(*api.SendRequest){
		api.ReasonKeyReused: func(step *api.SendRequest) { step.Body = "changed" },
		api.ReasonInvalid:   func(step *api.SendRequest) { step.Body = "\xff" },
		api.ReasonTooLarge:  func(step *api.SendRequest) { step.Body = strings.Repeat("b", 1<<20+1) },
	} {
		c := newFixture(t, shared)
		steps := c.numberedSteps(20)
		c.submit(steps[13:14])
		spoil(steps[13])
		replies, err := c.planner.Submit(t.Context(), c.name, steps, nil)
		wantStepError(t, err, 13, "s13", reason)
		if strings.Contains(err.Error(), "step 1") || slices.Index(replies, nil) != 13 {
			t.Errorf("got %q after %d replies", err, slices.Index(replies, nil))
		}
	}
}

func TestSubmitSplitsStepsThatNoRequestCouldHold(t *testing.T) {
	c := newFixture(t, shared)
	steps := c.numberedSteps(5)
	for _, step := range steps {
		step.Body = strings.Repeat("b", 900<<10)
	}
	if replies := c.submit(steps); slices.Contains(replies, nil) {
		t.Errorf("the replies are %v", replies)
	}
}

func TestResultsResumeAfterARevision(t *testing.T) {
	c := newFixture(t, shared)
	c.submit(c.steps("a", "b a", "c b", "d c"))
	c.work(client.Worker{}, byStep)
	_, revision := c.results(&api.ListResultsRequest{}, 1)
	c.wantResults(&api.ListResultsRequest{AfterRevision: revision, Limit: 2}, "b:COMPLETED", "c:COMPLETED", "d:COMPLETED")
	_, revision = c.results(&api.ListResultsRequest{}, -1)
	c.wantResults(&api.ListResultsRequest{AfterRevision: revision})
}

func TestResultsEndWhenOnlyDeadWorkIsInTheWay(t *testing.T) {
	c := newFixture(t, shared)
	c.submit(c.steps("dies", "blocked dies", "fails", "spoiled fails", "last"))
	c.work(client.Worker{}, byStep)
	c.wantResults(&api.ListResultsRequest{}, "dies:DEAD", "fails:FAILED", "spoiled:CANCELLED", "last:COMPLETED")
}

func TestSubmitCarriesInputsHeadersAndFlowControl(t *testing.T) {
	c := newFixture(t, shared)
	steps := c.steps("reduce map", "map")
	reduce := steps[0]
	reduce.AfterPolicy, reduce.WithInputs = api.AfterPolicy_AFTER_POLICY_ENDED, true
	reduce.Headers, reduce.FairnessKey, reduce.Cost = map[string]string{"traceparent": "t1"}, "acme", 7
	sent := c.submit(steps)[0]
	c.work(client.Worker{}, func(_ context.Context, task *client.Task) (string, error) {
		if task.Step == "map" {
			return "", client.Fail(errBroken)
		}
		return fmt.Sprint(task.Headers["traceparent"], " ", task.FairnessKey, " ", task.Inputs[0].Result), nil
	})
	c.want(sent.Deliveries[0], completed, 1, "t1 acme broken")
	got, err := c.planner.GetMessage(t.Context(), &api.GetMessageRequest{MessageId: sent.MessageId})
	check(t, err)
	if got.Message.Cost != 7 {
		t.Errorf("the message is %v", got.Message)
	}
}
