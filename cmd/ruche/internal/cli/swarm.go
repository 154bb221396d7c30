package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

func (a *app) adminSwarm() *cobra.Command {
	return family("swarm", "Create, list and remove swarms, which see nothing of each other",
		clusterWide(a.swarmCreate()), clusterWide(a.swarmList()), clusterWide(a.swarmRemove()))
}

func (a *app) swarmCreate() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Create a swarm",
		Example: "  ruche admin swarm create research\n  ruche agent add alice --swarm research",
	}
	meta := keyFlag(cmd)
	cmd.RunE = a.connected(operatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		res, err := c.CreateSwarm(ctx, &api.CreateSwarmRequest{Meta: meta, Name: args[0]})
		if err != nil {
			return err
		}
		return a.print(res, func() { a.out.Line("Created swarm %s. Address it with --swarm %[1]s.", res.Swarm.GetName()) })
	})
	return cmd
}

func (a *app) swarmList() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the swarms and their use of the quotas",
		Example: "  ruche admin swarm list",
		RunE: a.connected(operatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
			res, err := pages.All(ctx, c.ListSwarms, &api.ListSwarmsRequest{})
			if err != nil {
				return err
			}
			table := output.Table{{"SWARM", "STATE BYTES", "RECEIPT BYTES", "OWN LIMITS"}}
			for _, swarm := range res.Swarms {
				table.Add(swarm.Name, swarm.StateBytes, swarm.ReceiptBytes, ownLimits(swarm.Limits))
			}
			return a.print(res, func() { a.out.Table(table) })
		}),
	}
}

func (a *app) swarmRemove() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a swarm and all that it holds, for good",
		Long: `Remove a swarm with its agents, messages, jobs and keys, for good. Its tokens stop working
at once, and are dropped from the saved context. The default swarm is left empty.

At a terminal it asks you to type the name again. Elsewhere, give --confirm.`,
		Example: "  ruche admin swarm remove research\n  ruche admin swarm remove research --confirm research",
	}
	req := &api.RemoveSwarmRequest{Meta: keyFlag(cmd)}
	cmd.Flags().StringVar(&req.Confirm, "confirm", "", "the swarm's `name` again, in place of the question")
	cmd.RunE = a.connected(operatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.Name = wire.Fold(args[0])
		if err := a.confirmRemoval(ctx, c, req); err != nil {
			return err
		}
		res, err := c.RemoveSwarm(ctx, req)
		if err != nil {
			return err
		}
		// After a replay, the saved tokens may be those of a new swarm with the same name.
		if !res.Header.GetReplayed() || req.Meta.IdempotencyKey == "" {
			a.forgetSwarm(res.Header.GetClusterId(), req.Name)
		}
		return a.print(res, func() {
			if req.Name == wire.DefaultSwarm {
				a.out.Line("Emptied swarm %s%s.", req.Name, replayed(res.Header))
			} else {
				a.out.Line("Removed swarm %s%s.", req.Name, replayed(res.Header))
			}
		})
	})
	return cmd
}

// confirmRemoval asks for the name again unless --confirm gave it, and checks it.
func (a *app) confirmRemoval(ctx context.Context, c *client.Client, req *api.RemoveSwarmRequest) error {
	if !a.wasTyped("confirm") {
		if !output.IsTerminal(a.stdin) {
			return withHint(refuse.Invalid("this destroys swarm %s for good, and there is no terminal to ask at", refuse.Quote(req.Name)),
				"to go ahead: %s", a.next("admin", "swarm", "remove", req.Name, "--confirm", req.Name))
		}
		// This also finds a misspelt name before the question.
		summary, err := c.GetSummary(ctx, &api.GetSummaryRequest{Meta: &api.Meta{Swarm: req.Name}})
		if err != nil {
			return err
		}
		a.notes.Line("Swarm %s of cluster %s has %s and %s. They and its keys will be destroyed for good.",
			req.Name, summary.Header.GetClusterId(), plural(int(summary.Agents), "agent", "agents"),
			plural(int(summary.Counts.GetTotal()), "delivery", "deliveries"))
		a.notes.Raw("To go ahead, type its name: ")
		// The end of the input is a wrong answer.
		req.Confirm, _ = a.readLine(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	if wire.Fold(req.Confirm) != req.Name {
		return refuse.Invalid("the confirmation is %s, not %s, so nothing was removed", refuse.Quote(req.Confirm), refuse.Quote(req.Name))
	}
	return nil
}

// forgetSwarm drops a removed swarm's tokens, or a new agent of the same name would be given its old one.
func (a *app) forgetSwarm(clusterID, swarm string) {
	known, err := a.loadContext()
	if err != nil || known.Clusters[clusterID] == nil {
		return
	}
	err = a.updateContext(func(known *contexts.Context) { known.Ensure(clusterID).ForgetSwarm(swarm) })
	if err != nil {
		a.notes.Line("warning: %v", err)
	}
}
