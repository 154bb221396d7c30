package client

import (
	"context"

	"github.com/ruchehq/ruche/api"
)

// CreateSwarm creates a namespace. It needs the operator's token.
func (c *Client) CreateSwarm(ctx context.Context, req *api.CreateSwarmRequest) (*api.CreateSwarmResponse, error) {
	return command(ctx, c, req, &api.CreateSwarmResponse{})
}

// ListSwarms lists the swarms and their use of the quotas. It needs the operator's token.
func (c *Client) ListSwarms(ctx context.Context, req *api.ListSwarmsRequest) (*api.ListSwarmsResponse, error) {
	return query(ctx, c, req, &api.ListSwarmsResponse{})
}

// RemoveSwarm removes a swarm and all that it holds. It needs the operator's token.
// Unless it is a scratch swarm, req.Confirm repeats its name.
func (c *Client) RemoveSwarm(ctx context.Context, req *api.RemoveSwarmRequest) (*api.RemoveSwarmResponse, error) {
	return command(ctx, c, req, &api.RemoveSwarmResponse{})
}

// PlanWorkload returns what [Client.ApplyWorkload] would change. It needs the operator's token.
func (c *Client) PlanWorkload(ctx context.Context, req *api.PlanWorkloadRequest) (*api.PlanWorkloadResponse, error) {
	return query(ctx, c, req, &api.PlanWorkloadResponse{})
}

// ApplyWorkload atomically changes a swarm to match a workload. It needs the operator's token.
func (c *Client) ApplyWorkload(ctx context.Context, req *api.ApplyWorkloadRequest) (*api.ApplyWorkloadResponse, error) {
	return command(ctx, c, req, &api.ApplyWorkloadResponse{})
}

// AddAgent registers an agent. It needs the operator's token. Make its token with [NewToken].
func (c *Client) AddAgent(ctx context.Context, req *api.AddAgentRequest) (*api.AddAgentResponse, error) {
	return command(ctx, c, req, &api.AddAgentResponse{})
}

// UpdateAgent changes an agent's groups and grants. It needs the operator's token.
func (c *Client) UpdateAgent(ctx context.Context, req *api.UpdateAgentRequest) (*api.UpdateAgentResponse, error) {
	return command(ctx, c, req, &api.UpdateAgentResponse{})
}

// RotateToken gives an agent a new token. It needs the operator's token. Make it with [NewToken].
func (c *Client) RotateToken(ctx context.Context, req *api.RotateTokenRequest) (*api.RotateTokenResponse, error) {
	return command(ctx, c, req, &api.RotateTokenResponse{})
}

// RevokeAgent permanently revokes an agent. It needs the operator's token.
func (c *Client) RevokeAgent(ctx context.Context, req *api.RevokeAgentRequest) (*api.RevokeAgentResponse, error) {
	return command(ctx, c, req, &api.RevokeAgentResponse{})
}

// AdmitTokens lets the tokens that came with a restored backup work again. It needs the operator's token.
func (c *Client) AdmitTokens(ctx context.Context, req *api.AdmitTokensRequest) (*api.AdmitTokensResponse, error) {
	return command(ctx, c, req, &api.AdmitTokensResponse{})
}

// DecideAuthority approves or denies a pending request. It needs the operator's token.
func (c *Client) DecideAuthority(ctx context.Context, req *api.DecideAuthorityRequest) (*api.DecideAuthorityResponse, error) {
	return command(ctx, c, req, &api.DecideAuthorityResponse{})
}

// SetLimits changes the limits that are set in the request. It needs the operator's token. They are those of the swarm
// that req.Meta or [Config] names. To change the cluster's, name none in either.
func (c *Client) SetLimits(ctx context.Context, req *api.SetLimitsRequest) (*api.SetLimitsResponse, error) {
	if err := c.checkSwarmLimits(ctx, req); err != nil {
		return nil, err
	}
	return command(ctx, c, req, &api.SetLimitsResponse{})
}

// CreateInvite lets one new node join. It needs the operator's token.
func (c *Client) CreateInvite(ctx context.Context, req *api.CreateInviteRequest) (*api.CreateInviteResponse, error) {
	return command(ctx, c, req, &api.CreateInviteResponse{})
}

// GetStatus lists the nodes. It needs the operator's token. Without a quorum it succeeds, and names no coordinator.
func (c *Client) GetStatus(ctx context.Context, req *api.GetStatusRequest) (*api.GetStatusResponse, error) {
	return query(ctx, c, req, &api.GetStatusResponse{})
}

// RemoveNode permanently removes a node from the cluster. It needs the operator's token.
func (c *Client) RemoveNode(ctx context.Context, req *api.RemoveNodeRequest) (*api.RemoveNodeResponse, error) {
	return command(ctx, c, req, &api.RemoveNodeResponse{})
}

// TransferCoordinator makes another node the coordinator. It needs the operator's token.
func (c *Client) TransferCoordinator(ctx context.Context, req *api.TransferCoordinatorRequest) (*api.TransferCoordinatorResponse, error) {
	return query(ctx, c, req, &api.TransferCoordinatorResponse{})
}

// VerifyReplicas compares the nodes' states. It needs the operator's token.
func (c *Client) VerifyReplicas(ctx context.Context, req *api.VerifyReplicasRequest) (*api.VerifyReplicasResponse, error) {
	return query(ctx, c, req, &api.VerifyReplicasResponse{})
}

// RaiseLevel turns on the features that every node has. It needs the operator's token.
func (c *Client) RaiseLevel(ctx context.Context, req *api.RaiseLevelRequest) (*api.RaiseLevelResponse, error) {
	return command(ctx, c, req, &api.RaiseLevelResponse{})
}

// CreateEnrolment registers a token that lets workers create their own agents. It needs the operator's token.
func (c *Client) CreateEnrolment(ctx context.Context, req *api.CreateEnrolmentRequest) (*api.CreateEnrolmentResponse, error) {
	return command(ctx, c, req, &api.CreateEnrolmentResponse{})
}

// ListEnrolments lists the enrolment tokens. It needs the operator's token.
func (c *Client) ListEnrolments(ctx context.Context, req *api.ListEnrolmentsRequest) (*api.ListEnrolmentsResponse, error) {
	return query(ctx, c, req, &api.ListEnrolmentsResponse{})
}

// RevokeEnrolment revokes an enrolment token. It needs the operator's token.
func (c *Client) RevokeEnrolment(ctx context.Context, req *api.RevokeEnrolmentRequest) (*api.RevokeEnrolmentResponse, error) {
	return command(ctx, c, req, &api.RevokeEnrolmentResponse{})
}

// ForceRelease releases another agent's claim and tells the holder why. It needs the operator's token.
func (c *Client) ForceRelease(ctx context.Context, req *api.ForceReleaseRequest) (*api.ForceReleaseResponse, error) {
	return command(ctx, c, req, &api.ForceReleaseResponse{})
}

// NoteBackup records that a backup has just been saved. It needs the operator's token.
func (c *Client) NoteBackup(ctx context.Context, req *api.NoteBackupRequest) (*api.NoteBackupResponse, error) {
	return command(ctx, c, req, &api.NoteBackupResponse{})
}
