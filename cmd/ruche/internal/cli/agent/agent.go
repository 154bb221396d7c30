// Package agent has the verbs for agents: their tokens, enrolment, grants and leases. It sends no messages.
package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/tokens"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
)

// Commands returns the "Agents" section of the help, in order.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{
		agentCmd(s), whoamiCmd(s), enrolmentCmd(s), cmdline.Without(enrolCmd(s), cmdline.WhoFlags...), authorityCmd(s), leaseCmd(s),
	}
}

func agentCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("agent", "Add, list, change, revoke and remove agents",
		agentAddCmd(s), agentListCmd(s), agentShowCmd(s), agentUpdateCmd(s), agentRotateCmd(s), agentRevokeCmd(s), agentRemoveCmd(s))
}

func agentListCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the swarm's agents",
		Example: "  ruche agent list\n  ruche agent list --group writers",
	}
	req := &api.ListAgentsRequest{}
	cmd.Flags().StringVar(&req.Group, "group", "", "only the members of this `group`")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := pages.All(ctx, c.ListAgents, req)
		table := output.Table{{"AGENT", "STATE", "GROUPS", "GRANTS"}}
		for _, agent := range res.GetAgents() {
			table.Add(agent.Name, agentState(agent), output.Commas(agent.Groups), output.Brief(view.GrantList(agent.Grants)))
		}
		return s.Reply(res, err, func() {
			s.Out.List(table, "No agents.")
			if slices.ContainsFunc(res.Agents, (*api.Agent).GetTokenHeld) {
				view.ShowTokensHeld(s)
			}
		})
	})
	return cmd
}

func agentShowCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:               "show NAME",
		Short:             "Show an agent's groups, grants and lease",
		Example:           "  ruche agent show alice",
		ValidArgsFunction: s.CompleteAgents,
		RunE: s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
			res, err := pages.All(ctx, c.ListAgents, &api.ListAgentsRequest{Limit: 1000})
			if err != nil {
				return err
			}
			i := slices.IndexFunc(res.Agents, func(agent *api.Agent) bool { return strings.EqualFold(agent.Name, args[0]) })
			if i < 0 {
				return refuse.With(api.ReasonNotFound, "there is no agent %s; see: %s", refuse.Quote(args[0]), s.Suggest("agent", "list"))
			}
			// The same shape as whoami.
			return printAgent(s.Streams, &api.GetCallerResponse{Header: res.Header, Agent: res.Agents[i]})
		}),
	}
}

func agentUpdateCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change an agent's groups and grants",
		Long:  "Change an agent's groups and grants. Removals come first, and each names a grant exactly.\n\n" + grantHelp,
		Example: `  ruche agent update alice --add-group writers --add-grant review
  ruche agent update bob --remove-grant write --add-grant 'write=key:docs/*'`,
		ValidArgsFunction: s.CompleteAgents,
	}
	req := &api.UpdateAgentRequest{Meta: cmdline.KeyFlag(cmd)}
	cmd.Flags().StringSliceVar(&req.AddGroups, "add-group", nil, "join a `group` (repeatable)")
	cmd.Flags().StringSliceVar(&req.RemoveGroups, "remove-group", nil, "leave a `group` (repeatable)")
	grantFlag(cmd, &req.AddGrants, "add-grant", "give a `grant` (repeatable)")
	grantFlag(cmd, &req.RemoveGrants, "remove-grant", "take a `grant` away (repeatable)")
	cmd.MarkFlagsOneRequired("add-group", "remove-group", "add-grant", "remove-grant")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.Name = args[0]
		res, err := c.UpdateAgent(ctx, req)
		if err != nil {
			return err
		}
		return printAgent(s.Streams, res)
	})
	return cmd
}

func agentRevokeCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke NAME",
		Short: "End an agent for good",
		Long: `End an agent for good. Its token stops working, its leases end and its unfinished
deliveries are cancelled. The name can never be used again.`,
		Example: "  ruche agent revoke alice",
	}
	return endAgentCmd(s, cmd, &api.RevokeAgentRequest{}, "Revoked %s.")
}

func agentRemoveCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Revoke an agent, and drop it from the list",
		Long: `Revoke an agent, if it has not been, and drop it from the list of agents. What it sent
and wrote stays, and its name can never be used again.`,
		Example: "  ruche agent remove alice",
	}
	return endAgentCmd(s, cmd, &api.RevokeAgentRequest{Remove: true}, "Removed %s. Its name stays reserved.")
}

// endAgentCmd makes cmd send the request for the agent that it names.
func endAgentCmd(s *session.Session, cmd *cobra.Command, req *api.RevokeAgentRequest, done string) *cobra.Command {
	req.Meta = cmdline.KeyFlag(cmd)
	cmd.ValidArgsFunction = s.CompleteAgents
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.Name = args[0]
		res, err := c.RevokeAgent(ctx, req)
		if err != nil {
			return err
		}
		tokens.ForgetAgent(s.Settings, res.Header.GetClusterId(), res.Agent)
		return s.Print(res, func() { s.Out.Line(done, res.Agent.GetName()) })
	})
	return cmd
}

func whoamiCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "whoami",
		Short:   "Show who you act as, and your grants",
		Example: "  ruche whoami\n  ruche whoami --as alice",
		RunE: s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
			res, err := c.GetCaller(ctx, &api.GetCallerRequest{})
			if err != nil {
				return err
			}
			if res.Operator {
				return s.Print(res, func() { s.Out.Line("The operator of cluster %s.", res.Header.GetClusterId()) })
			}
			return printAgent(s.Streams, res)
		}),
	}
}

func printAgent(std *stdio.Streams, res interface{ GetAgent() *api.Agent }) error {
	agent := res.GetAgent()
	return std.Print(res, func() {
		std.Out.Table(output.Table{
			{"Agent", agent.GetName()}, {"Swarm", agent.GetSwarm()}, {"State", agentState(agent)},
			{"Groups", output.Commas(agent.GetGroups())}, {"Grants", view.GrantList(agent.GetGrants())},
			{"Added", output.Time(agent.GetCreateTime())},
		})
	})
}

func agentState(agent *api.Agent) string {
	state := "no lease"
	switch lease := agent.GetLease(); {
	case agent.GetRevoked():
		return "revoked"
	case agent.GetTokenHeld():
		state = "token held"
	case lease != nil:
		state = fmt.Sprintf("lease %d (%s)", lease.Id, output.Brief(lease.Instance))
	}
	if agent.GetEphemeral() {
		state += ", ephemeral"
	}
	return state
}
