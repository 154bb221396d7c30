package cli

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/internal/secret"
)

func (a *app) agentRotate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate NAME",
		Short: "Give an agent a new token",
		Long: `Give an agent a new token, and print it. The agent keeps its name, leases and deliveries.
The old token ends at once, or after --grace.`,
		Example: `  ruche agent rotate alice
  ruche agent rotate worker-7 --grace 1h --no-save`,
		ValidArgsFunction: a.completeAgents,
	}
	grace := cmd.Flags().Duration("grace", 0, "how long the old token goes on working")
	noSave := cmd.Flags().Bool("no-save", false, "only print the token, and keep none in the context")
	cmd.RunE = a.connected(operatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		clusterID, err := clusterOf(ctx, c)
		if err != nil {
			return err
		}
		o := &offer{clusterID: clusterID, key: contexts.AgentKey(a.swarm, args[0]), token: secret.New(), replaces: true}
		if !*noSave {
			a.reserve(o)
		}
		var res *api.RotateTokenResponse
		err = a.register(ctx, o, func(hash string) (err error) {
			res, err = c.RotateToken(ctx, &api.RotateTokenRequest{Name: args[0], TokenHash: hash, Grace: durationpb.New(*grace)})
			return err
		})
		if err != nil {
			return err
		}
		if *noSave {
			a.forgetAgent(clusterID, res.Agent)
		}
		return a.print(map[string]string{"token": o.token}, func() { a.showToken("Rotated the token of", args[0], o) })
	})
	return cmd
}
