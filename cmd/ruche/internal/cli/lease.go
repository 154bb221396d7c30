package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

func (a *app) lease() *cobra.Command {
	return family("lease", "Open, renew and close an agent's lease", a.leaseOpen(), a.leaseRenew(), a.leaseClose())
}

func (a *app) leaseOpen() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "open",
		Short: "Open the agent's one lease",
		Long: `Open the agent's one lease, which says that one process of it is alive. Nothing renews
it for you. When it ends, its work is offered again and its claims are freed.

A single task needs none: "ruche take" opens a detached lease by itself.`,
		Example: `  ruche lease open --ttl 2m --as bob
  ruche lease open --takeover 17 --inherit --as bob`,
	}
	req := &api.OpenLeaseRequest{Meta: keyFlag(cmd)}
	cmd.Flags().StringVar(&req.Instance, "instance", "", "`name` of this process, for people; by default the host's")
	durationFlag(cmd, &req.Ttl, "ttl", "`duration` that it lasts after each renewal (default 15s)")
	cmd.Flags().Var((*idValue)(&req.Takeover), "takeover", "end the agent's present lease, if it is this one")
	cmd.Flags().BoolVar(&req.Inherit, "inherit", false, "with --takeover, move its work and claims here under new fences")
	cmd.RunE = a.connected(agentOnly, func(ctx context.Context, c *client.Client, _ []string) error {
		if req.Instance == "" {
			req.Instance, _ = os.Hostname()
		}
		res, err := c.OpenLease(ctx, req)
		if err != nil {
			return err
		}
		return a.print(res, func() {
			a.out.Line("Opened lease %d%s. Keep it alive, well within every %v, with:",
				res.Lease.GetId(), replayed(res.Header), res.Lease.GetTtl().AsDuration())
			a.out.Line("  %s", a.next("lease", "renew", res.Lease.GetId()))
			a.showHoldings(res.Holdings)
		})
	})
	return cmd
}

func (a *app) leaseRenew() *cobra.Command {
	return &cobra.Command{
		Use:     "renew LEASE",
		Short:   "Restart a lease's TTL, and list what it holds",
		Example: "  ruche lease renew 17 --as bob",
		RunE: a.connected(agentOnly, func(ctx context.Context, c *client.Client, args []string) error {
			res, err := c.RenewLease(ctx, &api.RenewLeaseRequest{Meta: &api.Meta{LeaseId: number(args[0])}})
			if err != nil {
				return err
			}
			return a.print(res, func() {
				a.out.Line("Renewed lease %d for %v.", res.Lease.GetId(), res.Lease.GetTtl().AsDuration())
				a.showHoldings(res.Holdings)
			})
		}),
	}
}

func (a *app) leaseClose() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "close LEASE",
		Short:   "End a lease, and hand back its work",
		Example: "  ruche lease close 17 --as bob",
	}
	meta := keyFlag(cmd)
	cmd.RunE = a.connected(agentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		meta.LeaseId = number(args[0])
		res, err := c.CloseLease(ctx, &api.CloseLeaseRequest{Meta: meta})
		if err != nil {
			return err
		}
		return a.print(res, func() { a.out.Line("Closed lease %d.", res.Lease.GetId()) })
	})
	return cmd
}

func (a *app) showHoldings(holdings []*api.Holding) {
	if len(holdings) == 0 {
		return
	}
	table := output.Table{{"DELIVERY", "FENCE"}}
	for _, holding := range holdings {
		if holding.DeliveryId == 0 {
			table.Add("(a claim)", holding.Fence)
		} else {
			table.Add(holding.DeliveryId, holding.Fence)
		}
	}
	a.out.Gap()
	a.out.Table(table)
}

// showLosses tells an agent what has been taken from it since its last command.
func (std *streams) showLosses(header *api.Header) {
	for _, loss := range header.GetLost() {
		what := "your claim on " + loss.Resource
		if loss.DeliveryId != 0 {
			what = fmt.Sprint("delivery ", loss.DeliveryId)
		}
		line := fmt.Sprintf("warning: you lost %s (fence %d) at %s: %s", what, loss.Fence, output.Time(loss.Time), loss.Cause)
		if _, told := std.shownLosses.LoadOrStore(line, true); !told {
			std.notes.Line("%s", line)
		}
	}
}
