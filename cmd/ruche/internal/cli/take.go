package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/show"
	"github.com/ruchehq/ruche/internal/refuse"
)

func (a *app) take() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "take [DELIVERY]",
		Short: "Accept work, and get the fence to finish it with",
		Long: `Accept the oldest work in your inbox, or the delivery that you name, and print its body
and its fence. If there is nothing to take, the exit code is 9.

Without --lease, a detached lease holds the work for --ttl. Finish or renew within
that time, or the work is offered again and your fence ends.`,
		Example: `  ruche take --as bob
  ruche take --wait 10m --ttl 1h --json --as bob
  ruche take 4 --lease 17 --as bob`,
	}
	req := &api.TakeRequest{Meta: guardFlags(cmd)}
	durationFlag(cmd, &req.Wait, "wait", "`duration` to wait if there is nothing")
	durationFlag(cmd, &req.Ttl, "ttl", "`duration` of the detached lease (default 5m)")
	cmd.MarkFlagsMutuallyExclusive("ttl", "lease")
	cmd.RunE = a.connected(agentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		nothing := "no work is ready; --wait waits for some"
		if len(args) > 0 {
			if req.DeliveryId = number(args[0]); req.DeliveryId == 0 {
				return refuse.Invalid("there is no delivery 0; leave it out to take the oldest work")
			}
			nothing = "another lease holds delivery " + args[0] + "; --wait waits for it"
		}
		res, err := await(req.Wait, func(wait *durationpb.Duration) (*api.TakeResponse, error) {
			req.Wait = wait
			return c.Take(ctx, req)
		})
		if err != nil {
			return err
		}
		if len(res.Deliveries) == 0 {
			return refuse.With(reasonNothingToTake, "%s", nothing)
		}
		return a.print(res, func() { a.showTaken(res.Deliveries[0]) })
	})
	return cmd
}

func (a *app) showTaken(d *api.Delivery) {
	a.showDelivery(d, show.Table{{"Attempt", d.Attempt}, {"Lease", d.LeaseId}, {"Fence", d.Fence}})
	a.out.Gap()
	a.out.Line("When it is done, run this, with --result TEXT if there is one:")
	a.out.Line("  %s", a.next("finish", d.Id, "--fence", d.Fence))
}

func (a *app) finish() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "finish DELIVERY --fence FENCE",
		Short: "Complete, fail or hand back work",
		Long: `End your attempt at some work, with the fence that "ruche take" gave you. If that fence
has ended, the result is refused and kept as a conflict.`,
		Example: `  ruche finish 4 --fence 9 --result "Three pages, no surprises" --as bob
  ruche finish 4 --fence 9 --failed --file errors.txt --as bob
  ruche finish 4 --fence 9 --hand-back --as bob`,
	}
	req := &api.FinishRequest{Meta: leaseFlags(cmd), Outcome: api.Outcome_OUTCOME_COMPLETED}
	flags := cmd.Flags()
	flags.Var((*idValue)(&req.Fence), "fence", "the fence of your attempt")
	flags.StringVar(&req.Result, "result", "", "the result's `text`")
	file := flags.String("file", "", "read the result from a `file`, or from standard input with -")
	failed := flags.Bool("failed", false, "fail it for good")
	handBack := flags.Bool("hand-back", false, "offer it again, at no cost in attempts")
	require(cmd, "fence")
	cmd.MarkFlagsMutuallyExclusive("failed", "hand-back")
	cmd.MarkFlagsMutuallyExclusive("result", "file", "hand-back")
	cmd.RunE = a.connected(agentOnly, func(ctx context.Context, c *client.Client, args []string) (err error) {
		req.DeliveryId = number(args[0])
		switch {
		case *failed:
			req.Outcome = api.Outcome_OUTCOME_FAILED
		case *handBack:
			req.Outcome = api.Outcome_OUTCOME_HANDED_BACK
		}
		if req.Result, err = a.text(ctx, "the result", req.Result, *file); err != nil {
			return err
		}
		res, err := c.Finish(ctx, req)
		if err != nil {
			return err
		}
		return a.print(res, func() { a.out.Line("%s%s.", finished(res), replayed(res.Header)) })
	})
	return cmd
}

func finished(res *api.FinishResponse) string {
	return fmt.Sprintf("Delivery %d is %s", res.Delivery.GetId(), show.Word(res.Delivery.GetState()))
}
