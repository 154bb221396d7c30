package client

import (
	"context"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/boottime"
	"github.com/ruchehq/ruche/internal/refuse"
)

// Lock takes a claim under a detached lease of its own, with req.Ttl, and keeps
// that alive. An agent can hold any number beside its one ordinary lease, and they
// exclude each other. Use the claim under [Lease.Holding]; [Lease.Close] frees it.
func (c *Client) Lock(ctx context.Context, req *api.ClaimRequest) (*api.ClaimResponse, *Lease, error) {
	if req.GetMeta().GetLeaseId() != 0 {
		return nil, nil, refuse.Invalid("Lock opens a lease of its own; leave out meta.leaseId, or use Claim")
	}
	claim, err := c.Claim(ctx, req)
	if err != nil {
		return nil, nil, err
	}
	// The claim's reply may be a replay, or follow a long wait, so only a renewal gives a safe deadline.
	meta, sent := &api.Meta{LeaseId: claim.LeaseId}, boottime.Now()
	renewed, err := c.RenewLease(ctx, &api.RenewLeaseRequest{Meta: meta})
	var lease *Lease
	if err == nil {
		lease, err = c.startRenewing(ctx, &api.OpenLeaseResponse{Lease: renewed.Lease, Holdings: renewed.Holdings}, sent)
	}
	if err == nil {
		return claim, lease, nil
	}
	// If this fails too, the lease expires.
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	_, _ = c.CloseLease(closing, &api.CloseLeaseRequest{Meta: meta})
	return nil, nil, err
}
