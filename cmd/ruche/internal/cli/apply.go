package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/workload"
	"github.com/ruchehq/ruche/internal/secret"
)

func (a *app) workloadApply() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply RECORD",
		Short: "Bring a swarm in line with a record, all or nothing",
		Long: `Bring a swarm in line with a record, all or nothing. It is safe to run again.

It creates the swarm and its agents, and saves their tokens in the context. The authority
that the record states becomes pending requests. Without the flags below, it grants
nothing and removes nothing. --swarm applies the record to another swarm than its own.`,
		Example:           "  ruche workload apply workload.yaml\n  ruche workload apply workload.yaml --approve-authority --prune",
		ValidArgsFunction: completeFiles,
	}
	consent := consentFlags(cmd)
	cmd.RunE = a.withRecord(func(ctx context.Context, c *client.Client, r *workload.Record) error {
		w := r.Workload()
		planned, err := c.PlanWorkload(ctx, &api.PlanWorkloadRequest{Workload: w, Consent: consent})
		if err != nil {
			return err
		}
		clusterID := planned.Header.GetClusterId()
		if err := a.reserveTokens(clusterID, w, ofKind(planned.Plan.GetChanges(), api.ChangeKind_CHANGE_KIND_ADD_AGENT)); err != nil {
			return fmt.Errorf("nothing changed, since the new agents' tokens would be lost: %w", err)
		}
		res, err := c.ApplyWorkload(ctx, &api.ApplyWorkloadRequest{Workload: w, Consent: consent})
		if api.ReasonOf(err) == api.ReasonOutcomeUnknown {
			return withHint(err, "the tokens are saved; run the same command again to settle it")
		} else if err != nil {
			return err
		}
		a.settleTokens(ctx, clusterID, w, res.Plan)
		return a.print(res, func() {
			a.showPlan(res.Plan, "Made %s to swarm %s:")
			if added := ofKind(res.Plan.GetChanges(), api.ChangeKind_CHANGE_KIND_ADD_AGENT); len(added) > 0 {
				a.out.Line("The new tokens are saved. Act as an agent with: --swarm %s --as %s", a.swarm, added[0].Agent)
			}
			if len(ofKind(res.Plan.GetChanges(), api.ChangeKind_CHANGE_KIND_REQUEST_GRANT)) > 0 {
				a.out.Line("Requests grant nothing yet. Decide each with ruche authority approve ID --swarm %s, "+
					"or apply again with --approve-authority.", a.swarm)
			}
		})
	})
	return cmd
}

// reserveTokens saves the new agents' tokens before the cluster hears of them, so that no crash can lose one.
func (a *app) reserveTokens(clusterID string, w *api.Workload, added []*api.Change) error {
	if len(added) == 0 {
		return nil
	}
	return a.updateContext(func(known *contexts.Context) {
		cluster := a.ensureCluster(known, clusterID)
		for _, change := range added {
			key := contexts.AgentKey(a.swarm, change.Agent)
			cluster.Pending[key] = cmp.Or(cluster.Pending[key], secret.New())
			stated := w.Agents[slices.IndexFunc(w.Agents, func(s *api.StatedAgent) bool { return s.Name == change.Agent })]
			stated.TokenHash = secret.HexHash(cluster.Pending[key])
		}
	})
}

// settleTokens also takes in the tokens of an earlier run that never heard back. What it misses stays pending, where --as finds it too.
func (a *app) settleTokens(ctx context.Context, clusterID string, w *api.Workload, plan *api.Plan) {
	known, err := a.loadContext()
	if err != nil || known.Clusters[clusterID] == nil {
		return
	}
	added, accepted := ofKind(plan.GetChanges(), api.ChangeKind_CHANGE_KIND_ADD_AGENT), map[string]string{}
	for _, stated := range w.Agents {
		key := contexts.AgentKey(a.swarm, stated.Name)
		token := known.Clusters[clusterID].Pending[key]
		if token != "" && (slices.ContainsFunc(added, func(c *api.Change) bool { return c.Agent == stated.Name }) || a.tryToken(ctx, &offer{token: token}) == nil) {
			accepted[key] = token
		}
	}
	revoked := ofKind(plan.GetChanges(), api.ChangeKind_CHANGE_KIND_REVOKE_AGENT)
	if len(accepted)+len(revoked) == 0 {
		return
	}
	_ = a.updateContext(func(known *contexts.Context) {
		cluster := known.Ensure(clusterID)
		for key, token := range accepted {
			cluster.Agents[key] = token
			delete(cluster.Pending, key)
		}
		for _, change := range revoked {
			delete(cluster.Agents, contexts.AgentKey(a.swarm, change.Agent))
		}
	})
}
