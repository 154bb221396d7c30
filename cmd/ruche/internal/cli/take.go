package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

// errEmptyQueue catches an unset shell variable, which would otherwise mean the inbox.
var errEmptyQueue = refuse.Invalid("--queue is empty; leave it out to take from your inbox")

func (a *app) take() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "take [DELIVERY]",
		Short: "Accept work, and get the fence to finish it with",
		Long: `Accept the next work in your inbox or a queue, or the delivery that you name, and print
its body and its fence. If there is nothing to take, the exit code is 9.

Without --lease, a detached lease holds the work for --ttl. Finish or renew within
that time, or the work is offered again and your fence ends.`,
		Example: `  ruche take --as bob
  ruche take --queue builds --wait 10m --ttl 1h --json --as bob
  ruche take 4 --lease 17 --as bob`,
	}
	req := &api.TakeRequest{Meta: guardFlags(cmd)}
	cmd.Flags().StringVar(&req.Queue, "queue", "", "`name` of the queue, in place of your inbox")
	durationFlag(cmd, &req.Wait, "wait", "`duration` to wait if there is nothing")
	durationFlag(cmd, &req.Ttl, "ttl", "`duration` of the detached lease (default 5m)")
	cmd.MarkFlagsMutuallyExclusive("ttl", "lease")
	cmd.RunE = a.connected(agentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		nothing := "no work is ready; --wait waits for some"
		if req.Queue == "" && a.wasTyped("queue") {
			return errEmptyQueue
		}
		if len(args) > 0 {
			if req.DeliveryId = number(args[0]); req.DeliveryId == 0 {
				return refuse.Invalid("there is no delivery 0; leave it out to take the oldest work")
			}
			nothing = "another lease holds delivery " + args[0] + ", or it is blocked or delayed; --wait waits for it"
		}
		res, err := await(req.Wait, func(wait *durationpb.Duration) (*api.TakeResponse, error) {
			req.Wait = wait
			return c.Take(ctx, req)
		})
		if err != nil {
			return err
		}
		if res.LimitedBy != 0 {
			nothing = fmt.Sprintf("delivery %d was lost together with other tasks, so it must run with fewer beside it; "+
				"finish what this lease holds first", res.LimitedBy)
		}
		if len(res.Deliveries) == 0 {
			return &api.Error{Reason: reasonNothingToTake, Message: nothing, Applied: api.Applied_APPLIED_NO, Header: res.Header}
		}
		return a.print(res, func() { a.showTaken(res.Deliveries[0]) })
	})
	return cmd
}

func (a *app) showTaken(d *api.Delivery) {
	a.showDelivery(d, output.Table{
		{"Job", d.Job}, {"Step", d.Step}, {"Attempt", d.Attempt}, {"Lease", d.LeaseId}, {"Fence", d.Fence},
	}.Filled())
	a.showLabelled("Checkpoint", d.Checkpoint)
	a.out.Gap()
	a.out.Line("When it is done, run this, with --result TEXT if there is one:")
	a.out.Line("  %s", a.next("finish", d.Id, "--fence", d.Fence))
}
