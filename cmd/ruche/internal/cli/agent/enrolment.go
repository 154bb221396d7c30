package agent

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
)

func enrolmentCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("enrolment", "Make tokens with which workers add their own agents",
		enrolmentCreateCmd(s), enrolmentListCmd(s), enrolmentRevokeCmd(s))
}

func enrolmentCreateCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create PREFIX",
		Short: "Print a token that can only add agents",
		Long: `Print a token that can only add agents, whose names begin with PREFIX and whose groups
and grants are fixed here. Give it to workers as RUCHE_ENROLMENT_TOKEN.

` + grantHelp,
		Example: `  ruche enrolment create worker-
  ruche enrolment create builder- --count 40 --ttl 7d --grant take=queue:builds`,
	}
	req := &api.CreateEnrolmentRequest{}
	cmdline.CountFlag(cmd, &req.Count, "count", "the `number` of agents that it may add, not counting retired ones (default 100)")
	cmdline.DurationFlag(cmd, &req.Ttl, "ttl", "`duration` for which it adds them (default 24h)")
	authorityFlags(cmd, &req.Groups, &req.Grants, &req.NoDefaultGrants)
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		token, hash := client.NewToken()
		req.NamePrefix, req.TokenHash = args[0], hash
		res, err := c.CreateEnrolment(ctx, req)
		if err != nil {
			return err
		}
		e := res.Enrolment
		return s.Print(map[string]any{"token": token, "id": fmt.Sprint(e.Id), "expireTime": e.ExpireTime.AsTime()}, func() {
			s.Out.Line("%s", token)
			s.Notes.Line("Enrolment %d adds up to %d agents, until %s. Give this token to workers as RUCHE_ENROLMENT_TOKEN.",
				e.Id, e.Count, output.Time(e.ExpireTime))
			sayGrants(s.Streams, "Each gets", e.Grants)
		})
	})
	return cmd
}

func enrolmentListCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the enrolment tokens, and how far each is used",
		Example: "  ruche enrolment list",
		RunE: s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
			res, err := pages.All(ctx, c.ListEnrolments, &api.ListEnrolmentsRequest{})
			table := output.Table{{"ENROLMENT", "PREFIX", "USED", "EXPIRES", "GROUPS", "GRANTS"}}
			for _, e := range res.GetEnrolments() {
				used := fmt.Sprint(e.Used, " of ", e.Count)
				if e.TokenHeld {
					used += ", token held"
				}
				table.Add(e.Id, e.NamePrefix, used, output.Time(e.ExpireTime), output.Commas(e.Groups), output.Brief(view.GrantList(e.Grants)))
			}
			return s.Reply(res, err, func() { s.Out.List(table, "No enrolment tokens.") })
		}),
	}
}

func enrolmentRevokeCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "revoke ID",
		Short:   "End an enrolment token; its agents stay",
		Example: "  ruche enrolment revoke 2",
		RunE: s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
			res, err := c.RevokeEnrolment(ctx, &api.RevokeEnrolmentRequest{EnrolmentId: cmdline.Number(args[0])})
			return s.Reply(res, err, func() { s.Out.Line("Revoked enrolment %s. The agents that it added stay.", args[0]) })
		}),
	}
}
