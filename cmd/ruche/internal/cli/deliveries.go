package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
)

func (a *app) deliveries() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deliveries",
		Short: "List the unfinished deliveries of an agent, a queue or a job",
		Long:  "List unfinished deliveries, wherever the cursor is. Unlike \"ruche inbox\", this marks nothing.",
		Example: `  ruche deliveries --as bob
  ruche deliveries --sent --all --as alice
  ruche deliveries --agent bob
  ruche deliveries --job nightly --state dead --as alice`,
	}
	req := &api.ListDeliveriesRequest{}
	cmd.Flags().BoolVar(&req.Sent, "sent", false, "those that were sent, in place of those received")
	cmd.Flags().BoolVar(&req.All, "all", false, "finished ones too")
	cmd.Flags().StringVar(&req.Agent, "agent", "", "those of another `agent`, for its reviewer or the operator")
	cmd.Flags().StringVar(&req.Queue, "queue", "", "those of the queue with this `name`")
	cmd.Flags().StringVar(&req.Job, "job", "", "those of the job with this `name`, which is yours or --agent's")
	stateFlag(cmd, &req.State)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("agent", a.completeAgents))
	cmd.RunE = a.connected(anyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := pages.All(ctx, c.ListDeliveries, req)
		if api.ReasonOf(err) == api.ReasonInvalid {
			return withHint(err, "give one of --agent NAME, --as NAME, --sent, --queue NAME and --job NAME")
		}
		if err != nil {
			return err
		}
		table := output.Table{{"DELIVERY", "MESSAGE", "FROM", "TO", "KIND", "STATE", "ATTEMPT", "SUBJECT"}}
		for _, d := range res.Deliveries {
			table.Add(d.Id, d.MessageId, d.Sender, d.Recipient, kind(d.Work), stateOf(d), d.Attempt, output.Brief(cmp.Or(d.Subject, d.Step)))
		}
		return a.print(res, func() { a.out.List(table, "No deliveries.") })
	})
	return cmd
}

func stateFlag(cmd *cobra.Command, state *api.DeliveryState) {
	var words []string
	for n := int32(1); api.DeliveryState_name[n] != ""; n++ {
		words = append(words, output.Word(api.DeliveryState(n)))
	}
	cmd.Flags().Func("state", "only those in this `state`, such as dead", func(text string) error {
		*state = stateNamed(text)
		if *state == api.DeliveryState_DELIVERY_STATE_UNSPECIFIED {
			return fmt.Errorf("the states are %s", commas(words))
		}
		return nil
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

func stateNamed(word string) api.DeliveryState {
	return api.DeliveryState(api.DeliveryState_value["DELIVERY_STATE_"+strings.ToUpper(word)])
}
