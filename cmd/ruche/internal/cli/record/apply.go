package record

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/tokens"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/workload"
	"github.com/ruchehq/ruche/internal/secret"
)

func workloadApplyCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply RECORD",
		Short: "Bring a swarm in line with a record, all or nothing",
		Long: `Bring a swarm in line with a record, all or nothing. It is safe to run again.

It creates the swarm and its agents, and saves their tokens in the context. It sets the
throttles, queue settings and schedules that the record states. The authority
that the record states becomes pending requests. Without the flags below, it grants
nothing and removes nothing. --swarm applies the record to another swarm than its own.`,
		Example: "  ruche workload apply workload.yaml\n  ruche workload apply workload.yaml --approve-authority --prune",
	}
	consent := consentFlags(cmd)
	cmd.RunE = withRecord(s, func(ctx context.Context, c *client.Client, r *workload.Record) error {
		w := r.Workload()
		planned, err := c.PlanWorkload(ctx, &api.PlanWorkloadRequest{Workload: w, Consent: consent})
		if err != nil {
			return err
		}
		clusterID := planned.Header.GetClusterId()
		if err := reserveTokens(s, clusterID, w, ofKind(planned.Plan.GetChanges(), api.ChangeKind_CHANGE_KIND_ADD_AGENT)); err != nil {
			return fmt.Errorf("nothing changed, since the new agents' tokens would be lost: %w", err)
		}
		res, err := c.ApplyWorkload(ctx, &api.ApplyWorkloadRequest{Workload: w, Consent: consent})
		if api.ReasonOf(err) == api.ReasonOutcomeUnknown {
			return exit.WithHint(err, "the tokens are saved; run the same command again to settle it")
		} else if err != nil {
			return err
		}
		confirmTokens(ctx, s, clusterID, w, res.Plan)
		return s.Print(res, func() {
			showPlan(s, w, res.Plan, "Made %s to swarm %s:")
			if added := ofKind(res.Plan.GetChanges(), api.ChangeKind_CHANGE_KIND_ADD_AGENT); len(added) > 0 {
				s.Out.Line("The new tokens are saved. Act as an agent with: --swarm %s --as %s", s.Swarm, added[0].Agent)
			}
			if len(ofKind(res.Plan.GetChanges(), api.ChangeKind_CHANGE_KIND_REQUEST_GRANT)) > 0 {
				s.Out.Line("Requests grant nothing yet. Decide each with ruche authority approve ID --swarm %s, "+
					"or apply again with --approve-authority.", s.Swarm)
			}
		})
	})
	return cmd
}

// reserveTokens saves the new agents' tokens before the cluster hears of them, so that no crash can lose one.
func reserveTokens(s *session.Session, clusterID string, w *api.Workload, added []*api.Change) error {
	if len(added) == 0 {
		return nil
	}
	return s.UpdateContext(func(known *contexts.Context) {
		cluster := tokens.EnsureCluster(s, known, clusterID)
		for _, change := range added {
			key := contexts.AgentKey(s.Swarm, change.Agent)
			cluster.Pending[key] = cmp.Or(cluster.Pending[key], secret.New())
			stated := w.Agents[slices.IndexFunc(w.Agents, func(s *api.StatedAgent) bool { return s.Name == change.Agent })]
			stated.TokenHash = secret.HexHash(cluster.Pending[key])
		}
	})
}

// confirmTokens moves accepted tokens out of the pending list, including those of an earlier run that
// got no reply. Any that it misses stay pending, where --as finds them too.
func confirmTokens(ctx context.Context, s *session.Session, clusterID string, w *api.Workload, plan *api.Plan) {
	known, err := s.LoadContext()
	if err != nil || known.Clusters[clusterID] == nil {
		return
	}
	added, accepted := ofKind(plan.GetChanges(), api.ChangeKind_CHANGE_KIND_ADD_AGENT), map[string]string{}
	for _, stated := range w.Agents {
		key := contexts.AgentKey(s.Swarm, stated.Name)
		token := known.Clusters[clusterID].Pending[key]
		isNew := slices.ContainsFunc(added, func(c *api.Change) bool { return c.Agent == stated.Name })
		if token != "" && (isNew || tokens.Try(ctx, s, &tokens.Offer{Token: token}) == nil) {
			accepted[key] = token
		}
	}
	revoked := ofKind(plan.GetChanges(), api.ChangeKind_CHANGE_KIND_REVOKE_AGENT)
	if len(accepted)+len(revoked) == 0 {
		return
	}
	_ = s.UpdateContext(func(known *contexts.Context) {
		cluster := known.Ensure(clusterID)
		for key, token := range accepted {
			cluster.Agents[key] = token
			delete(cluster.Pending, key)
		}
		for _, change := range revoked {
			delete(cluster.Agents, contexts.AgentKey(s.Swarm, change.Agent))
		}
	})
}
