package client_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

func answer(response proto.Message) *api.PipelineReply {
	data, _ := proto.Marshal(response)
	return &api.PipelineReply{Response: data}
}

func TestSupportsAsksAgainOnlyForAMissingFeatureAndOnlyAfterAWhile(t *testing.T) {
	node := startFake(t, answer(&api.DescribeResponse{Header: header(5), Features: []string{api.FeatureJobSubmissions}}))
	c := node.connect(t, client.Config{})
	want := func(supported bool, calls int) {
		t.Helper()
		got, err := c.Supports(t.Context(), api.FeatureJobSubmissions)
		check(t, err)
		if got != supported || len(node.received()) != calls {
			t.Errorf("got %v after %d calls, want %v after %d", got, len(node.received()), supported, calls)
		}
	}
	want(false, 0)
	setInterval(t, client.FeatureCacheTTL, 0)
	want(true, 1)
	want(true, 1)
}

func TestAJobHasAnOutcomeEvenIfTheNodeGivesNone(t *testing.T) {
	for want, job := range map[api.JobOutcome]*api.Job{
		api.JobOutcome_JOB_OUTCOME_RUNNING:   {Counts: &api.Counts{Ready: 1, Total: 1}},
		api.JobOutcome_JOB_OUTCOME_COMPLETED: {Settled: true, Counts: &api.Counts{Completed: 1, Total: 1}},
		api.JobOutcome_JOB_OUTCOME_CANCELLED: {Settled: true, Counts: &api.Counts{Completed: 1, Cancelled: 1, Total: 2}},
		api.JobOutcome_JOB_OUTCOME_FAILED:    {Settled: true, Counts: &api.Counts{Dead: 1, Cancelled: 1, Total: 2}},
	} {
		c := startFake(t, answer(&api.GetJobResponse{Header: header(5), Job: job})).connect(t, client.Config{})
		got, err := c.GetJob(t.Context(), &api.GetJobRequest{})
		check(t, err)
		if got.Job.Outcome != want {
			t.Errorf("%v got %v, want %v", job, got.Job.Outcome, want)
		}
	}
}

func TestOneSwarmsLimitsAreNotSentToANodeThatWouldApplyThemToAll(t *testing.T) {
	node := startFake(t, answer(&api.GetStatusResponse{Header: header(5), Coordinator: "n1", Level: 1}))
	_, err := node.connect(t, client.Config{Swarm: "trial"}).SetLimits(t.Context(), &api.SetLimitsRequest{})
	wantRefusal(t, err, api.ReasonUnavailableOperation, notApplied)
	if received := node.received(); len(received) != 1 || received[0].Call != nil {
		t.Errorf("the node was sent %v", received)
	}
}
