package agent

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

func leaseCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("lease", "Open, renew and close an agent's lease", leaseOpenCmd(s), leaseRenewCmd(s), leaseCloseCmd(s))
}

func leaseOpenCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "open",
		Short: "Open the agent's one lease",
		Long: `Open the agent's one lease, which says that one process of it is alive. Nothing renews
it for you. When it ends, its work is offered again and its claims are freed.

A single task needs none: "ruche take" opens a detached lease by itself.`,
		Example: `  ruche lease open --ttl 2m --as bob
  ruche lease open --takeover 17 --inherit --as bob`,
	}
	req := &api.OpenLeaseRequest{Meta: cmdline.KeyFlag(cmd)}
	cmd.Flags().StringVar(&req.Instance, "instance", "", "`name` of this process, for people; by default the host's")
	cmdline.DurationFlag(cmd, &req.Ttl, "ttl", "`duration` that it lasts after each renewal (default 15s)")
	cmd.Flags().Var((*cmdline.IDValue)(&req.Takeover), "takeover", "end the agent's present lease, if it is this one")
	cmd.Flags().BoolVar(&req.Inherit, "inherit", false, "with --takeover, move its work and claims here under new fences")
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, _ []string) error {
		if req.Instance == "" {
			req.Instance, _ = os.Hostname()
		}
		res, err := c.OpenLease(ctx, req)
		return s.Reply(res, err, func() {
			s.Out.Line("Opened lease %d%s. Keep it alive, well within every %v, with:",
				res.Lease.GetId(), view.Replayed(res.Header), res.Lease.GetTtl().AsDuration())
			s.Out.Line("  %s", s.Suggest("lease", "renew", res.Lease.GetId()))
			showHoldings(s.Out, res.Holdings)
		})
	})
	return cmd
}

func leaseRenewCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "renew LEASE",
		Short:   "Restart a lease's TTL, and list what it holds",
		Example: "  ruche lease renew 17 --as bob",
		RunE: s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
			res, err := c.RenewLease(ctx, &api.RenewLeaseRequest{Meta: &api.Meta{LeaseId: cmdline.Number(args[0])}})
			return s.Reply(res, err, func() {
				s.Out.Line("Renewed lease %d for %v.", res.Lease.GetId(), res.Lease.GetTtl().AsDuration())
				showHoldings(s.Out, res.Holdings)
			})
		}),
	}
}

func leaseCloseCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "close LEASE",
		Short:   "End a lease, and hand back its work",
		Example: "  ruche lease close 17 --as bob",
	}
	meta := cmdline.KeyFlag(cmd)
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		meta.LeaseId = cmdline.Number(args[0])
		res, err := c.CloseLease(ctx, &api.CloseLeaseRequest{Meta: meta})
		return s.Reply(res, err, func() { s.Out.Line("Closed lease %d.", res.Lease.GetId()) })
	})
	return cmd
}

func showHoldings(out *output.Printer, holdings []*api.Holding) {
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
	out.BlankLine()
	out.Table(table)
}
