package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/grant"
)

func (a *app) authority() *cobra.Command {
	return family("authority", "Ask for a grant, and decide such requests", a.authorityRequest(), a.authorityList(),
		a.authorityDecide("approve", "Give the grant that a request asks for", api.RequestState_REQUEST_STATE_APPROVED),
		a.authorityDecide("deny", "Turn a request down", api.RequestState_REQUEST_STATE_DENIED))
}

func (a *app) authorityRequest() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "request GRANT",
		Short:   "Ask an operator for a grant",
		Long:    "Ask an operator for a grant. The request grants nothing until it is approved.\n\n" + grantHelp,
		Example: `  ruche authority request 'write=key:docs/*' --reason "To fix the manual" --as bob`,
	}
	req := &api.RequestAuthorityRequest{Meta: keyFlag(cmd)}
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`text` that tells the operator why")
	cmd.RunE = a.connected(agentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		asked, err := grant.Parse(args[0])
		if err != nil {
			return err
		}
		req.Action, req.Pattern = asked.Action, asked.Pattern
		res, err := c.RequestAuthority(ctx, req)
		if err != nil {
			return err
		}
		return a.print(res, func() {
			a.out.Line("Request %d grants nothing until an operator runs:", res.Request.GetId())
			a.out.Line("  %s", a.nextByOperator("authority", "approve", res.Request.GetId()))
		})
	})
	return cmd
}

func (a *app) authorityList() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List your pending requests, and those of agents that you review",
		Example: "  ruche authority list\n  ruche authority list --all --as bob",
	}
	req := &api.ListAuthorityRequestsRequest{}
	cmd.Flags().BoolVar(&req.All, "all", false, "decided requests too")
	cmd.RunE = a.connected(anyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := pages.All(ctx, c.ListAuthorityRequests, req)
		if err != nil {
			return err
		}
		table := output.Table{{"REQUEST", "AGENT", "GRANT", "STATE", "NOTE", "REASON"}}
		for _, r := range res.Requests {
			table.Add(r.Id, r.Agent, grant.Text(r.Action, r.Pattern), output.Word(r.State), output.Brief(r.Note), r.Reason)
		}
		return a.print(res, func() { a.out.List(table, "No requests.") })
	})
	return cmd
}

func (a *app) authorityDecide(name, short string, state api.RequestState) *cobra.Command {
	cmd := &cobra.Command{
		Use:     name + " ID",
		Short:   short,
		Example: "  ruche authority " + name + ` 12 --note "As we discussed"`,
	}
	req := &api.DecideAuthorityRequest{Meta: keyFlag(cmd), State: state}
	cmd.Flags().StringVar(&req.Note, "note", "", "`text` that tells the agent why")
	cmd.RunE = a.connected(operatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.RequestId = number(args[0])
		res, err := c.DecideAuthority(ctx, req)
		if err != nil {
			return err
		}
		return a.print(res, func() {
			r := res.Request
			a.out.Line("The request of %s for %s is %s.", r.GetAgent(), grant.Text(r.GetAction(), r.GetPattern()), output.Word(r.GetState()))
		})
	})
	return cmd
}
