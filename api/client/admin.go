package client

import (
	"context"

	"github.com/ruchehq/ruche/api"
)

// CreateSwarm creates a namespace, for an operator.
func (c *Client) CreateSwarm(ctx context.Context, req *api.CreateSwarmRequest) (*api.CreateSwarmResponse, error) {
	return run(ctx, c, req, &api.CreateSwarmResponse{})
}

// ListSwarms lists the swarms and their use of the quotas, for an operator.
func (c *Client) ListSwarms(ctx context.Context, req *api.ListSwarmsRequest) (*api.ListSwarmsResponse, error) {
	return ask(ctx, c, req, &api.ListSwarmsResponse{})
}

// RemoveSwarm removes a swarm and all that it holds, for an operator. Unless it is a scratch swarm, req.Confirm repeats its name.
func (c *Client) RemoveSwarm(ctx context.Context, req *api.RemoveSwarmRequest) (*api.RemoveSwarmResponse, error) {
	return run(ctx, c, req, &api.RemoveSwarmResponse{})
}

// PlanWorkload returns what [Client.ApplyWorkload] would change, for an operator.
func (c *Client) PlanWorkload(ctx context.Context, req *api.PlanWorkloadRequest) (*api.PlanWorkloadResponse, error) {
	return ask(ctx, c, req, &api.PlanWorkloadResponse{})
}

// ApplyWorkload brings a swarm in line with a workload, all or nothing, for an operator.
func (c *Client) ApplyWorkload(ctx context.Context, req *api.ApplyWorkloadRequest) (*api.ApplyWorkloadResponse, error) {
	return run(ctx, c, req, &api.ApplyWorkloadResponse{})
}

// AddAgent registers an agent, for an operator. Make its token with [NewToken].
func (c *Client) AddAgent(ctx context.Context, req *api.AddAgentRequest) (*api.AddAgentResponse, error) {
	return run(ctx, c, req, &api.AddAgentResponse{})
}

// UpdateAgent changes an agent's groups and grants, for an operator.
func (c *Client) UpdateAgent(ctx context.Context, req *api.UpdateAgentRequest) (*api.UpdateAgentResponse, error) {
	return run(ctx, c, req, &api.UpdateAgentResponse{})
}

// RotateToken gives an agent a new token, for an operator. Make it with [NewToken].
func (c *Client) RotateToken(ctx context.Context, req *api.RotateTokenRequest) (*api.RotateTokenResponse, error) {
	return run(ctx, c, req, &api.RotateTokenResponse{})
}

// RevokeAgent ends an agent for good, for an operator.
func (c *Client) RevokeAgent(ctx context.Context, req *api.RevokeAgentRequest) (*api.RevokeAgentResponse, error) {
	return run(ctx, c, req, &api.RevokeAgentResponse{})
}

// AdmitTokens lets the tokens that came with a restored backup work again, for an operator.
func (c *Client) AdmitTokens(ctx context.Context, req *api.AdmitTokensRequest) (*api.AdmitTokensResponse, error) {
	return run(ctx, c, req, &api.AdmitTokensResponse{})
}

// DecideAuthority approves or denies a pending request, for an operator.
func (c *Client) DecideAuthority(ctx context.Context, req *api.DecideAuthorityRequest) (*api.DecideAuthorityResponse, error) {
	return run(ctx, c, req, &api.DecideAuthorityResponse{})
}

// SetLimits changes the limits that are set in the request, for an operator. They are those of the swarm
// that req.Meta or [Config] names. To change the cluster's, name none in either.
func (c *Client) SetLimits(ctx context.Context, req *api.SetLimitsRequest) (*api.SetLimitsResponse, error) {
	if err := c.checkSwarmLimits(ctx, req); err != nil {
		return nil, err
	}
	return run(ctx, c, req, &api.SetLimitsResponse{})
}

// CreateInvite lets one new node join, for an operator.
func (c *Client) CreateInvite(ctx context.Context, req *api.CreateInviteRequest) (*api.CreateInviteResponse, error) {
	return run(ctx, c, req, &api.CreateInviteResponse{})
}

// GetStatus lists the nodes, for an operator. Without a quorum it succeeds, and names no coordinator.
func (c *Client) GetStatus(ctx context.Context, req *api.GetStatusRequest) (*api.GetStatusResponse, error) {
	return ask(ctx, c, req, &api.GetStatusResponse{})
}

// RemoveNode takes a node out of the cluster for good, for an operator.
func (c *Client) RemoveNode(ctx context.Context, req *api.RemoveNodeRequest) (*api.RemoveNodeResponse, error) {
	return run(ctx, c, req, &api.RemoveNodeResponse{})
}

// TransferCoordinator makes another node the coordinator, for an operator.
func (c *Client) TransferCoordinator(ctx context.Context, req *api.TransferCoordinatorRequest) (*api.TransferCoordinatorResponse, error) {
	return ask(ctx, c, req, &api.TransferCoordinatorResponse{})
}

// VerifyReplicas compares the nodes' states, for an operator.
func (c *Client) VerifyReplicas(ctx context.Context, req *api.VerifyReplicasRequest) (*api.VerifyReplicasResponse, error) {
	return ask(ctx, c, req, &api.VerifyReplicasResponse{})
}

// RaiseLevel turns on the features that every node has, for an operator.
func (c *Client) RaiseLevel(ctx context.Context, req *api.RaiseLevelRequest) (*api.RaiseLevelResponse, error) {
	return run(ctx, c, req, &api.RaiseLevelResponse{})
}

// CreateEnrolment registers a token that lets workers create their own agents, for an operator.
func (c *Client) CreateEnrolment(ctx context.Context, req *api.CreateEnrolmentRequest) (*api.CreateEnrolmentResponse, error) {
	return run(ctx, c, req, &api.CreateEnrolmentResponse{})
}

// ListEnrolments lists the enrolment tokens, for an operator.
func (c *Client) ListEnrolments(ctx context.Context, req *api.ListEnrolmentsRequest) (*api.ListEnrolmentsResponse, error) {
	return ask(ctx, c, req, &api.ListEnrolmentsResponse{})
}

// RevokeEnrolment ends an enrolment token, for an operator.
func (c *Client) RevokeEnrolment(ctx context.Context, req *api.RevokeEnrolmentRequest) (*api.RevokeEnrolmentResponse, error) {
	return run(ctx, c, req, &api.RevokeEnrolmentResponse{})
}

// ForceRelease frees another's claim and tells the holder why, for an operator.
func (c *Client) ForceRelease(ctx context.Context, req *api.ForceReleaseRequest) (*api.ForceReleaseResponse, error) {
	return run(ctx, c, req, &api.ForceReleaseResponse{})
}

// NoteBackup notes that a backup has just been saved, for an operator.
func (c *Client) NoteBackup(ctx context.Context, req *api.NoteBackupRequest) (*api.NoteBackupResponse, error) {
	return run(ctx, c, req, &api.NoteBackupResponse{})
}
