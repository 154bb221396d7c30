// Package tasklist has what the verbs that read a list of tasks share. Parsing is left to package jobfile.
package tasklist

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/jobfile"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
)

// Cluster fetches the limits, the agents and the throttles that a list of tasks is checked against. The caller adds the steps.
func Cluster(ctx context.Context, c *client.Client) (jobfile.Cluster, error) {
	caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
	if err != nil {
		return jobfile.Cluster{}, err
	}
	agents, err := pages.All(ctx, c.ListAgents, &api.ListAgentsRequest{Limit: 1000})
	if err != nil {
		return jobfile.Cluster{}, err
	}
	throttles, err := Throttles(ctx, c)
	return jobfile.Cluster{
		Limits: caller.Limits, Sender: caller.Agent, Agents: agents.Agents, Throttles: throttles, Now: time.Now(), Steps: map[string]bool{},
	}, err
}

// Throttles returns none for a cluster that has no flow control yet.
func Throttles(ctx context.Context, c *client.Client) ([]*api.Throttle, error) {
	if supported, err := c.Supports(ctx, api.FeatureFlowControl); !supported {
		return nil, err
	}
	res, err := pages.All(ctx, c.ListThrottles, &api.ListThrottlesRequest{Limit: 1000})
	return res.GetThrottles(), err
}

// Refusal returns the refusal of a list of tasks, or nil if it has no problems.
func Refusal(source string, problems []jobfile.Problem) error {
	if problems == nil {
		return nil
	}
	reason := api.ReasonForbidden
	if slices.ContainsFunc(problems, func(p jobfile.Problem) bool { return !p.Forbidden }) {
		reason = api.ReasonInvalid
	}
	refusal := refuse.With(reason, "%s has %s, so nothing was sent", source, output.Plural(len(problems), "problem", "problems"))
	return exit.WithDetails(refusal, problems, func(p jobfile.Problem) string { return fmt.Sprintf("line %d: %s", p.Line, p.Cause) })
}
