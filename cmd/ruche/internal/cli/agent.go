package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/secret"
)

func (a *app) agent() *cobra.Command {
	return family("agent", "Add, list, change, revoke and remove agents",
		a.agentAdd(), a.agentList(), a.agentShow(), a.agentUpdate(), a.agentRotate(), a.agentRevoke(), a.agentRemove())
}

func (a *app) agentList() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the swarm's agents",
		Example: "  ruche agent list\n  ruche agent list --group writers",
	}
	req := &api.ListAgentsRequest{}
	cmd.Flags().StringVar(&req.Group, "group", "", "only the members of this `group`")
	cmd.RunE = a.connected(anyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := pages.All(ctx, c.ListAgents, req)
		if err != nil {
			return err
		}
		table := output.Table{{"AGENT", "STATE", "GROUPS", "GRANTS"}}
		for _, agent := range res.Agents {
			table.Add(agent.Name, agentState(agent), commas(agent.Groups), output.Brief(grantList(agent.Grants)))
		}
		return a.print(res, func() {
			a.out.List(table, "No agents.")
			if slices.ContainsFunc(res.Agents, (*api.Agent).GetTokenHeld) {
				a.sayTokensHeld()
			}
		})
	})
	return cmd
}

func (a *app) agentShow() *cobra.Command {
	return &cobra.Command{
		Use:               "show NAME",
		Short:             "Show an agent's groups, grants and lease",
		Example:           "  ruche agent show alice",
		ValidArgsFunction: a.completeAgents,
		RunE: a.connected(anyCaller, func(ctx context.Context, c *client.Client, args []string) error {
			res, err := pages.All(ctx, c.ListAgents, &api.ListAgentsRequest{Limit: 1000})
			if err != nil {
				return err
			}
			i := slices.IndexFunc(res.Agents, func(agent *api.Agent) bool { return strings.EqualFold(agent.Name, args[0]) })
			if i < 0 {
				return refuse.With(api.ReasonNotFound, "there is no agent %s; see: %s", refuse.Quote(args[0]), a.next("agent", "list"))
			}
			// The same shape as whoami.
			return a.printAgent(&api.GetCallerResponse{Header: res.Header, Agent: res.Agents[i]})
		}),
	}
}

func (a *app) agentUpdate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change an agent's groups and grants",
		Long:  "Change an agent's groups and grants. Removals come first, and each names a grant exactly.\n\n" + grantHelp,
		Example: `  ruche agent update alice --add-group writers --add-grant review
  ruche agent update bob --remove-grant write --add-grant 'write=key:docs/*'`,
		ValidArgsFunction: a.completeAgents,
	}
	req := &api.UpdateAgentRequest{Meta: keyFlag(cmd)}
	cmd.Flags().StringSliceVar(&req.AddGroups, "add-group", nil, "join a `group` (repeatable)")
	cmd.Flags().StringSliceVar(&req.RemoveGroups, "remove-group", nil, "leave a `group` (repeatable)")
	grantFlag(cmd, &req.AddGrants, "add-grant", "give a `grant` (repeatable)")
	grantFlag(cmd, &req.RemoveGrants, "remove-grant", "take a `grant` away (repeatable)")
	cmd.MarkFlagsOneRequired("add-group", "remove-group", "add-grant", "remove-grant")
	cmd.RunE = a.connected(operatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.Name = args[0]
		res, err := c.UpdateAgent(ctx, req)
		if err != nil {
			return err
		}
		return a.printAgent(res)
	})
	return cmd
}

func (a *app) agentRevoke() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke NAME",
		Short: "End an agent for good",
		Long: `End an agent for good. Its token stops working, its leases end and its unfinished
deliveries are cancelled. The name can never be used again.`,
		Example: "  ruche agent revoke alice",
	}
	return a.endAgent(cmd, &api.RevokeAgentRequest{}, "Revoked %s.")
}

func (a *app) agentRemove() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Revoke an agent, and drop it from the list",
		Long: `Revoke an agent, if it has not been, and drop it from the list of agents. What it sent
and wrote stays, and its name can never be used again.`,
		Example: "  ruche agent remove alice",
	}
	return a.endAgent(cmd, &api.RevokeAgentRequest{Remove: true}, "Removed %s. Its name stays reserved.")
}

// endAgent makes cmd send the request for the agent that it names.
func (a *app) endAgent(cmd *cobra.Command, req *api.RevokeAgentRequest, done string) *cobra.Command {
	req.Meta = keyFlag(cmd)
	cmd.ValidArgsFunction = a.completeAgents
	cmd.RunE = a.connected(operatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.Name = args[0]
		res, err := c.RevokeAgent(ctx, req)
		if err != nil {
			return err
		}
		a.forgetAgent(res.Header.GetClusterId(), res.Agent)
		return a.print(res, func() { a.out.Line(done, res.Agent.GetName()) })
	})
	return cmd
}

func (a *app) whoami() *cobra.Command {
	return &cobra.Command{
		Use:     "whoami",
		Short:   "Show who you act as, and your grants",
		Example: "  ruche whoami\n  ruche whoami --as alice",
		RunE: a.connected(anyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
			res, err := c.GetCaller(ctx, &api.GetCallerRequest{})
			if err != nil {
				return err
			}
			if res.Operator {
				return a.print(res, func() { a.out.Line("The operator of cluster %s.", res.Header.GetClusterId()) })
			}
			return a.printAgent(res)
		}),
	}
}

func (a *app) printAgent(res interface{ GetAgent() *api.Agent }) error {
	agent := res.GetAgent()
	return a.print(res, func() {
		a.out.Table(output.Table{
			{"Agent", agent.GetName()}, {"Swarm", agent.GetSwarm()}, {"State", agentState(agent)},
			{"Groups", commas(agent.GetGroups())}, {"Grants", grantList(agent.GetGrants())},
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

func (a *app) agentAdd() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Register an agent, and print its token",
		Long: `Register an agent, and print its token. The cluster keeps only a hash of it. The token
is also saved in the context, so that --as NAME works.

With no --grant, the agent may do everything in its swarm but review.

` + grantHelp,
		Example: `  ruche agent add alice
  ruche agent add bob --group writers --grant read --grant 'write=key:docs/*'
  ruche agent add worker-7 --no-save --json`,
	}
	req := &api.AddAgentRequest{Meta: keyFlag(cmd)}
	authorityFlags(cmd, &req.Groups, &req.Grants, &req.NoDefaultGrants)
	noSave := cmd.Flags().Bool("no-save", false, "only print the token, and leave the context alone")
	// A repeat must offer the same token, which only the context remembers.
	cmd.MarkFlagsMutuallyExclusive("idempotency-key", "no-save")
	cmd.RunE = a.connected(operatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.Name = args[0]
		clusterID, err := clusterOf(ctx, c)
		if err != nil {
			return err
		}
		o := &offer{clusterID: clusterID, key: contexts.AgentKey(a.swarm, req.Name), token: secret.New()}
		if !*noSave {
			a.reserve(o)
		}
		err = a.register(ctx, o, func(hash string) error {
			req.TokenHash = hash
			res, err := c.AddAgent(ctx, req)
			o.agent = res.GetAgent()
			return err
		})
		if err != nil {
			return err
		}
		reply := map[string]any{"token": o.token, "swarm": o.agent.GetSwarm(), "grants": output.Items(o.agent.GetGrants())}
		return a.print(reply, func() {
			a.showToken("Added", req.Name, o)
			a.sayGrants("It has", o.agent.GetGrants())
		})
	})
	return cmd
}
