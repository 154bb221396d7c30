package client

import (
	"cmp"
	"context"

	"github.com/ruchehq/ruche/api"
)

// These operations do more than send a request and return its reply. tools/protoc-gen-client writes the others.

// GetCaller returns the identity of the client's token, and gives the limits of the caller's swarm.
func (c *Client) GetCaller(ctx context.Context, req *api.GetCallerRequest) (*api.GetCallerResponse, error) {
	res, err := query(ctx, c, req, &api.GetCallerResponse{})
	if err != nil {
		return nil, err
	}
	return result(res, c.addLimits(ctx, res))
}

// Send makes one delivery for each recipient, or none at all.
func (c *Client) Send(ctx context.Context, req *api.SendRequest) (*api.SendResponse, error) {
	req, endSpan := traceSends(ctx, c, req)
	res, err := command(ctx, c, req, &api.SendResponse{})
	endSpan(res.GetMessageId(), err)
	return res, err
}

// Take accepts work. Unless req.Meta names a lease, a detached one holds it for
// req.Ttl, and nothing renews that; for longer work use [Lease.Take].
func (c *Client) Take(ctx context.Context, req *api.TakeRequest) (*api.TakeResponse, error) {
	taken := c.trackCall(req)
	res, err := command(ctx, c, req, &api.TakeResponse{})
	taken(fencesOf(res))
	return res, err
}

// Claim takes paths and names, all or none. Unless req.Meta names a lease, a detached
// one holds them for req.Ttl, and nothing renews that; for longer use [Lease.Claim].
func (c *Client) Claim(ctx context.Context, req *api.ClaimRequest) (*api.ClaimResponse, error) {
	taken := c.trackCall(req)
	res, err := command(ctx, c, req, &api.ClaimResponse{})
	taken(fenceOf(res))
	return res, err
}

// Release frees a claim and ends its [Lease.Holding]. If the call gets no
// answer, as when ctx has ended, a [Lease] frees the claim at its next renewal.
func (c *Client) Release(ctx context.Context, req *api.ReleaseRequest) (*api.ReleaseResponse, error) {
	res, err := command(ctx, c, req, &api.ReleaseResponse{})
	if api.ReasonOf(err) == "" || isTransient(err) {
		for _, lease := range c.leases.Range {
			lease.(*Lease).abandonIfTracked(req.GetFence())
		}
	}
	return res, err
}

// Commit applies several steps, all or nothing.
func (c *Client) Commit(ctx context.Context, req *api.CommitRequest) (*api.CommitResponse, error) {
	taken := c.trackCall(req)
	req, endSpan := traceSends(ctx, c, req)
	res, err := command(ctx, c, req, &api.CommitResponse{})
	var (
		fences  []uint64
		firstID uint64
	)
	for _, result := range res.GetResults() {
		fences = append(fences, fencesOf(result.GetTake())...)
		fences = append(fences, fenceOf(result.GetClaim())...)
		firstID = cmp.Or(firstID, result.GetSend().GetMessageId())
	}
	taken(fences)
	endSpan(firstID, err)
	return res, err
}

// GetJob counts a job's deliveries by state, and can wait for it to settle.
func (c *Client) GetJob(ctx context.Context, req *api.GetJobRequest) (*api.GetJobResponse, error) {
	res, err := query(ctx, c, req, &api.GetJobResponse{})
	addOutcome(res.GetJob())
	return res, err
}

// ListJobs lists the caller's jobs, and those of agents that it reviews.
func (c *Client) ListJobs(ctx context.Context, req *api.ListJobsRequest) (*api.ListJobsResponse, error) {
	res, err := query(ctx, c, req, &api.ListJobsResponse{})
	for _, job := range res.GetJobs() {
		addOutcome(job)
	}
	return res, err
}

// ListResults returns a page of a job's results. See [Client.Results] for a stream.
func (c *Client) ListResults(ctx context.Context, req *api.ListResultsRequest) (*api.ListResultsResponse, error) {
	res, err := query(ctx, c, req, &api.ListResultsResponse{})
	addOutcome(res.GetJob())
	return res, err
}

// SetLimits changes the limits that are set in the request. It needs the operator's token. They are those of the swarm
// that req.Meta or [Config] names. To change the cluster's, name none in either.
func (c *Client) SetLimits(ctx context.Context, req *api.SetLimitsRequest) (*api.SetLimitsResponse, error) {
	if err := c.checkSwarmLimits(ctx, req); err != nil {
		return nil, err
	}
	return command(ctx, c, req, &api.SetLimitsResponse{})
}
