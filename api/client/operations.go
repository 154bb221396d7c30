package client

import (
	"context"

	"github.com/ruchehq/ruche/api"
)

// Describe returns the contract, the limits and the nodes.
func (c *Client) Describe(ctx context.Context, req *api.DescribeRequest) (*api.DescribeResponse, error) {
	return query(ctx, c, req, &api.DescribeResponse{})
}

// GetCaller returns the identity of the client's token, and gives the limits of the caller's swarm.
func (c *Client) GetCaller(ctx context.Context, req *api.GetCallerRequest) (*api.GetCallerResponse, error) {
	res, err := query(ctx, c, req, &api.GetCallerResponse{})
	if err != nil {
		return nil, err
	}
	return result(res, c.addLimits(ctx, res))
}

// ListAgents lists the swarm's agents.
func (c *Client) ListAgents(ctx context.Context, req *api.ListAgentsRequest) (*api.ListAgentsResponse, error) {
	return query(ctx, c, req, &api.ListAgentsResponse{})
}

// GetWorkload returns the record that describes the swarm.
func (c *Client) GetWorkload(ctx context.Context, req *api.GetWorkloadRequest) (*api.GetWorkloadResponse, error) {
	return query(ctx, c, req, &api.GetWorkloadResponse{})
}

// RequestAuthority asks an operator for a grant. By itself it grants nothing.
func (c *Client) RequestAuthority(ctx context.Context, req *api.RequestAuthorityRequest) (*api.RequestAuthorityResponse, error) {
	return command(ctx, c, req, &api.RequestAuthorityResponse{})
}

// ListAuthorityRequests lists the caller's requests, and those of agents that it reviews.
func (c *Client) ListAuthorityRequests(
	ctx context.Context, req *api.ListAuthorityRequestsRequest,
) (*api.ListAuthorityRequestsResponse, error) {
	return query(ctx, c, req, &api.ListAuthorityRequestsResponse{})
}

// OpenLease opens a lease that the caller must renew. [Client.Lease] does both.
func (c *Client) OpenLease(ctx context.Context, req *api.OpenLeaseRequest) (*api.OpenLeaseResponse, error) {
	return command(ctx, c, req, &api.OpenLeaseResponse{})
}

// RenewLease restarts the TTL of the lease in req.Meta.
func (c *Client) RenewLease(ctx context.Context, req *api.RenewLeaseRequest) (*api.RenewLeaseResponse, error) {
	return query(ctx, c, req, &api.RenewLeaseResponse{})
}

// CloseLease ends the lease in req.Meta and hands back its work.
func (c *Client) CloseLease(ctx context.Context, req *api.CloseLeaseRequest) (*api.CloseLeaseResponse, error) {
	return command(ctx, c, req, &api.CloseLeaseResponse{})
}

// Send makes one delivery for each recipient, or none at all.
func (c *Client) Send(ctx context.Context, req *api.SendRequest) (*api.SendResponse, error) {
	return command(ctx, c, req, &api.SendResponse{})
}

// Fetch returns the deliveries after the cursor, oldest first, and marks them delivered.
func (c *Client) Fetch(ctx context.Context, req *api.FetchRequest) (*api.FetchResponse, error) {
	return command(ctx, c, req, &api.FetchResponse{})
}

// Mark marks the caller's deliveries read or acknowledged.
func (c *Client) Mark(ctx context.Context, req *api.MarkRequest) (*api.MarkResponse, error) {
	return command(ctx, c, req, &api.MarkResponse{})
}

// AdvanceCursor moves the caller's cursor forward.
func (c *Client) AdvanceCursor(ctx context.Context, req *api.AdvanceCursorRequest) (*api.AdvanceCursorResponse, error) {
	return command(ctx, c, req, &api.AdvanceCursorResponse{})
}

// GetMessage returns a message and the state of each delivery.
func (c *Client) GetMessage(ctx context.Context, req *api.GetMessageRequest) (*api.GetMessageResponse, error) {
	return query(ctx, c, req, &api.GetMessageResponse{})
}

// ListDeliveries lists unfinished deliveries, regardless of the cursor.
func (c *Client) ListDeliveries(ctx context.Context, req *api.ListDeliveriesRequest) (*api.ListDeliveriesResponse, error) {
	return query(ctx, c, req, &api.ListDeliveriesResponse{})
}

// Take accepts work. Unless req.Meta names a lease, a detached one holds it for
// req.Ttl, and nothing renews that; for longer work use [Lease.Take].
func (c *Client) Take(ctx context.Context, req *api.TakeRequest) (*api.TakeResponse, error) {
	taken := c.trackCall(req)
	res, err := command(ctx, c, req, &api.TakeResponse{})
	taken(fencesOf(res))
	return res, err
}

// Finish ends an attempt. If its fence has ended, the result is refused and kept as a conflict.
func (c *Client) Finish(ctx context.Context, req *api.FinishRequest) (*api.FinishResponse, error) {
	return command(ctx, c, req, &api.FinishResponse{})
}

// Get reads a key.
func (c *Client) Get(ctx context.Context, req *api.GetRequest) (*api.GetResponse, error) {
	return query(ctx, c, req, &api.GetResponse{})
}

// ListKeys lists the keys that the caller may read, in order.
func (c *Client) ListKeys(ctx context.Context, req *api.ListKeysRequest) (*api.ListKeysResponse, error) {
	return query(ctx, c, req, &api.ListKeysResponse{})
}

// Put writes a key if its revision is req.Parent. See [Client.Update] for a loop that retries.
func (c *Client) Put(ctx context.Context, req *api.PutRequest) (*api.PutResponse, error) {
	return command(ctx, c, req, &api.PutResponse{})
}

// Delete deletes a key if its revision is req.Parent.
func (c *Client) Delete(ctx context.Context, req *api.DeleteRequest) (*api.DeleteResponse, error) {
	return command(ctx, c, req, &api.DeleteResponse{})
}

// ListConflicts lists the caller's conflicts, and those that it reviews.
func (c *Client) ListConflicts(ctx context.Context, req *api.ListConflictsRequest) (*api.ListConflictsResponse, error) {
	return query(ctx, c, req, &api.ListConflictsResponse{})
}

// GetConflict returns a conflict and the key's current value.
func (c *Client) GetConflict(ctx context.Context, req *api.GetConflictRequest) (*api.GetConflictResponse, error) {
	return query(ctx, c, req, &api.GetConflictResponse{})
}

// ResolveConflict closes a conflict, by compare-and-swap.
func (c *Client) ResolveConflict(ctx context.Context, req *api.ResolveConflictRequest) (*api.ResolveConflictResponse, error) {
	return command(ctx, c, req, &api.ResolveConflictResponse{})
}

// Commit applies several steps, all or nothing.
func (c *Client) Commit(ctx context.Context, req *api.CommitRequest) (*api.CommitResponse, error) {
	taken := c.trackCall(req)
	res, err := command(ctx, c, req, &api.CommitResponse{})
	var fences []uint64
	for _, result := range res.GetResults() {
		fences = append(fences, fencesOf(result.GetTake())...)
		fences = append(fences, fenceOf(result.GetClaim())...)
	}
	taken(fences)
	return res, err
}

// GetReceipt returns the result kept for an idempotency key.
func (c *Client) GetReceipt(ctx context.Context, req *api.GetReceiptRequest) (*api.GetReceiptResponse, error) {
	return query(ctx, c, req, &api.GetReceiptResponse{})
}

// ListEvents returns the events after a revision. See [Client.Watch] for a stream.
func (c *Client) ListEvents(ctx context.Context, req *api.ListEventsRequest) (*api.ListEventsResponse, error) {
	return query(ctx, c, req, &api.ListEventsResponse{})
}

// Enrol creates an agent. The client's token must be an enrolment token; make the agent's with [NewToken].
// If that will not be saved, set req.Ephemeral where [Client.Supports] allows it, and see [ErrAbsent].
func (c *Client) Enrol(ctx context.Context, req *api.EnrolRequest) (*api.EnrolResponse, error) {
	return command(ctx, c, req, &api.EnrolResponse{})
}

// Retire permanently removes the client's own agent, and frees its place in the enrolment that created it.
func (c *Client) Retire(ctx context.Context, req *api.RetireRequest) (*api.RetireResponse, error) {
	return command(ctx, c, req, &api.RetireResponse{})
}

// ListLeases lists the live leases, and when each last made progress.
func (c *Client) ListLeases(ctx context.Context, req *api.ListLeasesRequest) (*api.ListLeasesResponse, error) {
	return query(ctx, c, req, &api.ListLeasesResponse{})
}

// Progress reports progress on a task, and saves a checkpoint for the next attempt.
func (c *Client) Progress(ctx context.Context, req *api.ProgressRequest) (*api.ProgressResponse, error) {
	return command(ctx, c, req, &api.ProgressResponse{})
}

// Decline permanently declines a task in the caller's inbox.
func (c *Client) Decline(ctx context.Context, req *api.DeclineRequest) (*api.DeclineResponse, error) {
	return command(ctx, c, req, &api.DeclineResponse{})
}

// Cancel cancels unfinished deliveries, including running ones, and their dependants.
func (c *Client) Cancel(ctx context.Context, req *api.CancelRequest) (*api.CancelResponse, error) {
	return command(ctx, c, req, &api.CancelResponse{})
}

// Requeue offers work again that ended without completing. While the reply has More, call again with its NextPageToken.
func (c *Client) Requeue(ctx context.Context, req *api.RequeueRequest) (*api.RequeueResponse, error) {
	return command(ctx, c, req, &api.RequeueResponse{})
}

// Preempt takes a running task from its holder and offers it again, for a reviewer or the operator.
func (c *Client) Preempt(ctx context.Context, req *api.PreemptRequest) (*api.PreemptResponse, error) {
	return command(ctx, c, req, &api.PreemptResponse{})
}

// Purge drops a job's or a queue's finished work. While the reply has a NextPageToken, call again with it.
func (c *Client) Purge(ctx context.Context, req *api.PurgeRequest) (*api.PurgeResponse, error) {
	return command(ctx, c, req, &api.PurgeResponse{})
}

// CloseJob ends the submissions that keep a job open, for a planner that will not be run again.
func (c *Client) CloseJob(ctx context.Context, req *api.CloseJobRequest) (*api.CloseJobResponse, error) {
	return command(ctx, c, req, &api.CloseJobResponse{})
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

// ListQueues lists the queues, with their counts and workers.
func (c *Client) ListQueues(ctx context.Context, req *api.ListQueuesRequest) (*api.ListQueuesResponse, error) {
	return query(ctx, c, req, &api.ListQueuesResponse{})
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

// ListClaims lists the live claims.
func (c *Client) ListClaims(ctx context.Context, req *api.ListClaimsRequest) (*api.ListClaimsResponse, error) {
	return query(ctx, c, req, &api.ListClaimsResponse{})
}

// GetSummary counts what the swarm holds, for an operator or an agent that reviews everything.
func (c *Client) GetSummary(ctx context.Context, req *api.GetSummaryRequest) (*api.GetSummaryResponse, error) {
	return query(ctx, c, req, &api.GetSummaryResponse{})
}

// CreateSignIn registers a code with which one browser can sign in as the caller. Make it with [NewToken].
func (c *Client) CreateSignIn(ctx context.Context, req *api.CreateSignInRequest) (*api.CreateSignInResponse, error) {
	return command(ctx, c, req, &api.CreateSignInResponse{})
}
