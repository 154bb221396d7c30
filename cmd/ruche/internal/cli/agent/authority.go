package agent

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/grant"
)

func authorityCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("authority", "Ask for a grant, and decide such requests", authorityRequestCmd(s), authorityListCmd(s),
		authorityDecideCmd(s, "approve", "Give the grant that a request asks for", api.RequestState_REQUEST_STATE_APPROVED),
		authorityDecideCmd(s, "deny", "Turn a request down", api.RequestState_REQUEST_STATE_DENIED))
}

func authorityRequestCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "request GRANT",
		Short:   "Ask an operator for a grant",
		Long:    "Ask an operator for a grant. The request grants nothing until it is approved.\n\n" + grantHelp,
		Example: `  ruche authority request 'write=key:docs/*' --reason "To fix the manual" --as bob`,
	}
	req := &api.RequestAuthorityRequest{Meta: cmdline.KeyFlag(cmd)}
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`text` that tells the operator why")
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		asked, err := grant.Parse(args[0])
		if err != nil {
			return err
		}
		req.Action, req.Pattern = asked.Action, asked.Pattern
		res, err := c.RequestAuthority(ctx, req)
		return s.Reply(res, err, func() {
			s.Out.Line("Request %d grants nothing until an operator runs:", res.Request.GetId())
			s.Out.Line("  %s", s.SuggestToOperator("authority", "approve", res.Request.GetId()))
		})
	})
	return cmd
}

func authorityListCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List your pending requests, and those of agents that you review",
		Example: "  ruche authority list\n  ruche authority list --all --as bob",
	}
	req := &api.ListAuthorityRequestsRequest{}
	cmd.Flags().BoolVar(&req.All, "all", false, "decided requests too")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := pages.All(ctx, c.ListAuthorityRequests, req)
		table := output.Table{{"REQUEST", "AGENT", "GRANT", "STATE", "NOTE", "REASON"}}
		for _, r := range res.GetRequests() {
			table.Add(r.Id, r.Agent, grant.Text(r.Action, r.Pattern), output.Enum(r.State), output.Brief(r.Note), r.Reason)
		}
		return s.Reply(res, err, func() { s.Out.List(table, "No requests.") })
	})
	return cmd
}

func authorityDecideCmd(s *session.Session, name, short string, state api.RequestState) *cobra.Command {
	cmd := &cobra.Command{
		Use:     name + " ID",
		Short:   short,
		Example: "  ruche authority " + name + ` 12 --note "As we discussed"`,
	}
	req := &api.DecideAuthorityRequest{Meta: cmdline.KeyFlag(cmd), State: state}
	cmd.Flags().StringVar(&req.Note, "note", "", "`text` that tells the agent why")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.RequestId = cmdline.Number(args[0])
		res, err := c.DecideAuthority(ctx, req)
		return s.Reply(res, err, func() {
			r := res.Request
			s.Out.Line("The request of %s for %s is %s.", r.GetAgent(), grant.Text(r.GetAction(), r.GetPattern()), output.Enum(r.GetState()))
		})
	})
	return cmd
}

const grantHelp = `A grant is ACTION=PATTERN, or ACTION alone for everything. The actions are send, read,
write, take, claim and review. A pattern is a glob after agent:, group:, queue:, key:,
path: or name:, in which * matches any run of characters and ? any one. A path: is read
as in a claim, where * stays within one folder and ** does not; path:* is every path.`

func grantFlag(cmd *cobra.Command, grants *[]*api.Grant, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		parsed, err := grant.Parse(text)
		*grants = append(*grants, parsed)
		return err
	})
}

// sayGrants shows what a new agent may do, since the default grants are wide. It leaves standard output to the token.
func sayGrants(std *stdio.Streams, whoHas string, grants []*api.Grant) {
	if len(grants) == 0 {
		std.Notes.Line("%s no grants.", whoHas)
		return
	}
	std.Notes.Line("%s these grants: %s.", whoHas, view.GrantList(grants))
	if slices.ContainsFunc(grants, func(g *api.Grant) bool { return g.Pattern == grant.Everything }) {
		std.Notes.Line("A grant with no pattern covers the whole swarm. --grant gives narrower ones.")
	}
}

// authorityFlags adds what a new agent starts with.
func authorityFlags(cmd *cobra.Command, groups *[]string, grants *[]*api.Grant, none *bool) {
	cmd.Flags().StringSliceVar(groups, "group", nil, "join a `group` (repeatable)")
	grantFlag(cmd, grants, "grant", "give this `grant`, in place of the default ones (repeatable)")
	cmd.Flags().BoolVar(none, "no-grants", false, "give no grants at all")
	cmd.MarkFlagsMutuallyExclusive("grant", "no-grants")
}
