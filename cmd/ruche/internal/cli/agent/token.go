package agent

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/tokens"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/dialer"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/secret"
)

func agentAddCmd(s *session.Session) *cobra.Command {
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
	req := &api.AddAgentRequest{Meta: cmdline.KeyFlag(cmd)}
	authorityFlags(cmd, &req.Groups, &req.Grants, &req.NoDefaultGrants)
	noSave := cmd.Flags().Bool("no-save", false, "only print the token, and leave the context alone")
	// A retry must send the same token, which only the saved context has.
	cmd.MarkFlagsMutuallyExclusive("idempotency-key", "no-save")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.Name = args[0]
		clusterID, err := dialer.ClusterOf(ctx, c)
		if err != nil {
			return err
		}
		o := &tokens.Offer{ClusterID: clusterID, Key: contexts.AgentKey(s.Swarm, req.Name), Token: secret.New()}
		if !*noSave {
			tokens.Reserve(s, o)
		}
		err = tokens.Register(ctx, s, o, func(hash string) error {
			req.TokenHash = hash
			res, err := c.AddAgent(ctx, req)
			o.Agent = res.GetAgent()
			return err
		})
		if err != nil {
			return err
		}
		reply := map[string]any{"token": o.Token, "swarm": o.Agent.GetSwarm(), "grants": output.Items(o.Agent.GetGrants())}
		return s.Print(reply, func() {
			tokens.Show(s.Streams, "Added", req.Name, o)
			sayGrants(s.Streams, "It has", o.Agent.GetGrants())
		})
	})
	return cmd
}

func agentRotateCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate NAME",
		Short: "Give an agent a new token",
		Long: `Give an agent a new token, and print it. The agent keeps its name, leases and deliveries.
The old token ends at once, or after --grace.`,
		Example: `  ruche agent rotate alice
  ruche agent rotate worker-7 --grace 1h --no-save`,
		ValidArgsFunction: s.CompleteAgents,
	}
	grace := cmd.Flags().Duration("grace", 0, "how long the old token goes on working")
	noSave := cmd.Flags().Bool("no-save", false, "only print the token, and keep none in the context")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		clusterID, err := dialer.ClusterOf(ctx, c)
		if err != nil {
			return err
		}
		o := &tokens.Offer{ClusterID: clusterID, Key: contexts.AgentKey(s.Swarm, args[0]), Token: secret.New(), Replaces: true}
		if !*noSave {
			tokens.Reserve(s, o)
		}
		var res *api.RotateTokenResponse
		err = tokens.Register(ctx, s, o, func(hash string) (err error) {
			res, err = c.RotateToken(ctx, &api.RotateTokenRequest{Name: args[0], TokenHash: hash, Grace: durationpb.New(*grace)})
			return err
		})
		if err != nil {
			return err
		}
		if *noSave {
			tokens.ForgetAgent(s.Settings, clusterID, res.Agent)
		}
		return s.Print(map[string]string{"token": o.Token}, func() { tokens.Show(s.Streams, "Rotated the token of", args[0], o) })
	})
	return cmd
}

func enrolCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "enrol [NAME]",
		Short: "Add an agent with an enrolment token, and print its own",
		Long: `Add an agent with the token in RUCHE_ENROLMENT_TOKEN, and print the agent's own.

With a NAME, the token is saved, so that --as NAME works and a repeat gives the same agent.
Without one, the cluster picks a name and nothing is saved. Either agent stays until it is revoked.`,
		Example: "  ruche enrol worker-7\n  ruche enrol --json",
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if s.EnrolmentToken() == "" {
			return refuse.With(api.ReasonUnauthenticated, "RUCHE_ENROLMENT_TOKEN is not set; an operator makes one with: %s",
				s.SuggestToOperator("enrolment", "create", "PREFIX"))
		}
		name, o, err := tokens.Enrol(cmd.Context(), s, cmdline.FirstOr(args, ""), false)
		if err != nil {
			return err
		}
		return s.Print(map[string]string{"name": name, "token": o.Token}, func() { tokens.Show(s.Streams, "Added", name, o) })
	}
	return cmd
}
