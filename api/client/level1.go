package client

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// At feature level 1 the coordinator may be a node of the first release, whose answers differ from this build's.

// addOutcome computes a job's outcome, which a first-release node leaves out.
func addOutcome(job *api.Job) {
	if job == nil || job.Outcome != api.JobOutcome_JOB_OUTCOME_UNSPECIFIED {
		return
	}
	counts := job.Counts
	switch {
	case !job.Settled:
		job.Outcome = api.JobOutcome_JOB_OUTCOME_RUNNING
	case counts.GetCompleted() == counts.GetTotal():
		job.Outcome = api.JobOutcome_JOB_OUTCOME_COMPLETED
	case counts.GetCompleted()+counts.GetCancelled() == counts.GetTotal():
		job.Outcome = api.JobOutcome_JOB_OUTCOME_CANCELLED
	default:
		job.Outcome = api.JobOutcome_JOB_OUTCOME_FAILED
	}
}

// addLimits gives a caller the cluster's limits, because a first-release node has no per-swarm limits.
func (c *Client) addLimits(ctx context.Context, caller *api.GetCallerResponse) error {
	if caller.Limits != nil {
		return nil
	}
	contract, err := c.Describe(ctx, &api.DescribeRequest{})
	caller.Limits = contract.GetLimits()
	return err
}

// require refuses what needs a feature that the cluster lacks. A first-release node would only say that it does not know a field.
func (c *Client) require(ctx context.Context, feature, what string) error {
	supported, err := c.Supports(ctx, feature)
	if supported || err != nil {
		return err
	}
	return refuse.With(api.ReasonUnavailableOperation, "%s needs feature level 2; once every node has it, run: ruche admin upgrade", what)
}

// checkSwarmLimits refuses to send one swarm's limits to a first-release node, which would apply them to every swarm.
func (c *Client) checkSwarmLimits(ctx context.Context, req *api.SetLimitsRequest) error {
	if cmp.Or(req.GetMeta().GetSwarm(), c.config.Swarm) == "" {
		return nil
	}
	supported, err := c.Supports(ctx, api.FeatureSwarmLimits)
	if supported || err != nil {
		return err
	}
	// The level may have been raised a moment ago.
	status, err := c.GetStatus(ctx, &api.GetStatusRequest{})
	if err != nil || status.Level >= 2 {
		return err
	}
	return refuse.With(api.ReasonUnavailableOperation,
		"setting the limits of one swarm needs feature level 2; once every node has it, run: ruche admin upgrade")
}

// supportedOutcome returns finish or, if the cluster lacks its outcome, a retry. That too leaves a task that can be
// requeued.
func (c *Client) supportedOutcome(ctx context.Context, finish *api.FinishRequest) (*api.FinishRequest, error) {
	withDetails := finish.Outcome == api.Outcome_OUTCOME_HANDED_BACK && (finish.RetryAfter != nil || finish.Result != "")
	if !withDetails && finish.Outcome != api.Outcome_OUTCOME_DEAD {
		return finish, nil
	}
	supported, err := c.Supports(ctx, api.FeatureRecoverableOutcomes)
	if supported || err != nil {
		return finish, err
	}
	retry := proto.CloneOf(finish)
	retry.Outcome = api.Outcome_OUTCOME_RETRY
	return retry, nil
}
