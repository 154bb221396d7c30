package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/grant"
)

func (a *app) claim() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "claim RESOURCE...",
		Short: "Claim paths or names, and get a fence",
		Long: `Claim every RESOURCE or none. Each is name:TEXT, or path:GLOB from the repository's root.
In GLOB, * and ? stay within one folder, and ** is any number of folders. A path with no
wildcard and no extension is taken for a folder, unless it is a file in this worktree or
has a name like Makefile. Two globs conflict if some path could match both, in any case if
git's core.ignorecase is set. Claims that wait for the same thing are served in order.

Without --lease, a detached lease holds the claim for --ttl, and nothing renews it for
you. "ruche lock" keeps a claim for as long as a program runs.`,
		Example: `  ruche claim 'path:src/**' path:go.mod --ttl 30m --reason "Renaming the parser" --as bob
  ruche claim name:staging --shared --wait 10m --as bob`,
	}
	req := &api.ClaimRequest{Meta: guardFlags(cmd)}
	var wait *durationpb.Duration
	shared := cmd.Flags().Bool("shared", false, "exclude only claims that are not shared")
	durationFlag(cmd, &wait, "wait", "`duration` to wait for a holder")
	durationFlag(cmd, &req.Ttl, "ttl", "`duration` of the detached lease (default 5m)")
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`text` for whoever finds the claim in their way")
	cmd.MarkFlagsMutuallyExclusive("ttl", "lease")
	cmd.RunE = a.connected(agentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		var err error
		req.Resources, err = a.resources(ctx, c, args, *shared)
		if err != nil {
			return err
		}
		res, err := awaitClaim(ctx, c, req, wait.AsDuration())
		if err != nil {
			return err
		}
		return a.print(res, func() {
			a.out.Line("%s%s.", claimed(res), replayed(res.Header))
			a.out.Line("Keep it with:    %s", a.next("lease", "renew", res.LeaseId))
			a.out.Line("Release it with: %s", a.next("release", res.Fence))
		})
	})
	return cmd
}

func claimed(res *api.ClaimResponse) string {
	return fmt.Sprintf("Claimed %s under fence %d", resourceList(res.Resources), res.Fence)
}

// awaitClaim repeats a request, so that a user may wait longer than one request can.
func awaitClaim(ctx context.Context, c *client.Client, req *api.ClaimRequest, wait time.Duration) (*api.ClaimResponse, error) {
	for left := wait; ; left -= longestWait {
		req.Wait = durationpb.New(min(left, longestWait))
		if res, err := c.Claim(ctx, req); api.ReasonOf(err) != api.ReasonClaimHeld || left <= longestWait {
			return res, err
		}
	}
}

// resources adds to each path what only the worktree knows of it.
func (a *app) resources(ctx context.Context, c *client.Client, args []string, shared bool) (all []*api.Resource, err error) {
	hasOptions, err := c.Supports(ctx, api.FeaturePathOptions)
	for _, arg := range args {
		r := &api.Resource{Resource: arg, Shared: shared}
		path, isPath := strings.CutPrefix(arg, grant.Path)
		if isPath && hasOptions && a.worktree(ctx) != nil {
			tree := a.worktree(ctx)
			r.File, r.IgnoreCase = tree.HasFile(path), tree.IgnoreCase
		}
		all = append(all, r)
	}
	return all, err
}

func resourceList(resources []*api.Resource) string {
	words := make([]string, len(resources))
	for i, r := range resources {
		if words[i] = r.Resource; r.Shared {
			words[i] += " (shared)"
		}
	}
	return commas(words)
}

func (a *app) release() *cobra.Command {
	cmd := &cobra.Command{Use: "release FENCE", Short: "Give up a claim", Example: "  ruche release 12 --as bob"}
	meta := keyFlag(cmd)
	cmd.RunE = a.connected(agentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		res, err := c.Release(ctx, &api.ReleaseRequest{Meta: meta, Fence: number(args[0])})
		if err != nil {
			return err
		}
		return a.print(res, func() { a.out.Line("Released the claim under fence %s.", args[0]) })
	})
	return cmd
}

func (a *app) claims() *cobra.Command {
	return &cobra.Command{
		Use:     "claims [RESOURCE]",
		Short:   "List the claims, or those that overlap a resource",
		Example: "  ruche claims\n  ruche claims path:src/main.go --as bob",
		RunE: a.connected(anyCaller, func(ctx context.Context, c *client.Client, args []string) error {
			req := &api.ListClaimsRequest{}
			if len(args) > 0 {
				req.Resource = args[0]
			}
			res, err := pages.All(ctx, c.ListClaims, req)
			if err != nil {
				return err
			}
			table := output.Table{{"FENCE", "AGENT", "SINCE", "RESOURCES", "REASON"}}
			for _, claim := range res.Claims {
				table.Add(claim.Fence, from(claim.Agent, claim.Instance), output.Time(claim.CreateTime),
					resourceList(claim.Resources), output.Brief(claim.Reason))
			}
			return a.print(res, func() { a.out.List(table, "No claims.") })
		}),
	}
}

func (a *app) adminRelease() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release FENCE --reason TEXT",
		Short: "Free another's claim, and tell the holder why",
		Long: `Free a claim at once. The holder hears why in its next reply, and until then may act as
if it still had the claim; only what is guarded by the fence is safe from that.`,
		Example: `  ruche admin release 12 --reason "Its machine is gone"`,
	}
	req := &api.ForceReleaseRequest{Meta: keyFlag(cmd)}
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`text` for the holder")
	require(cmd, "reason")
	cmd.RunE = a.connected(operatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.Fence = number(args[0])
		res, err := c.ForceRelease(ctx, req)
		if err != nil {
			return err
		}
		return a.print(res, func() {
			a.out.Line("Released %s, which %s held.", resourceList(res.Claim.GetResources()), res.Claim.GetAgent())
		})
	})
	return cmd
}
