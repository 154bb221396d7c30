// Package claim has the verbs that take, release and list claims. It renews no lease: "ruche lock" does that.
package claim

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
)

// Commands returns the "Claims" section of the help, in order.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{claimCmd(s), releaseCmd(s), claimsCmd(s)}
}

func claimCmd(s *session.Session) *cobra.Command {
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
	req := &api.ClaimRequest{Meta: cmdline.GuardFlags(cmd)}
	var wait *durationpb.Duration
	shared := cmd.Flags().Bool("shared", false, "exclude only claims that are not shared")
	cmdline.DurationFlag(cmd, &wait, "wait", "`duration` to wait for a holder")
	cmdline.DurationFlag(cmd, &req.Ttl, "ttl", "`duration` of the detached lease (default 5m)")
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`text` for whoever finds the claim in their way")
	cmd.MarkFlagsMutuallyExclusive("ttl", "lease")
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		var err error
		req.Resources, err = s.Resources(ctx, c, args, *shared)
		if err != nil {
			return err
		}
		res, err := awaitClaim(ctx, c, req, wait.AsDuration())
		return s.Reply(res, err, func() {
			s.Out.Line("%s%s.", view.Claimed(res), view.Replayed(res.Header))
			s.Out.Line("Keep it with:    %s", s.Suggest("lease", "renew", res.LeaseId))
			s.Out.Line("Release it with: %s", s.Suggest("release", res.Fence))
		})
	})
	return cmd
}

// awaitClaim repeats a request, so that a user may wait longer than one request can.
func awaitClaim(ctx context.Context, c *client.Client, req *api.ClaimRequest, wait time.Duration) (*api.ClaimResponse, error) {
	for left := wait; ; left -= session.MaxWait {
		req.Wait = durationpb.New(min(left, session.MaxWait))
		if res, err := c.Claim(ctx, req); api.ReasonOf(err) != api.ReasonClaimHeld || left <= session.MaxWait {
			return res, err
		}
	}
}

func releaseCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "release FENCE", Short: "Give up a claim", Example: "  ruche release 12 --as bob"}
	meta := cmdline.KeyFlag(cmd)
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		res, err := c.Release(ctx, &api.ReleaseRequest{Meta: meta, Fence: cmdline.Number(args[0])})
		return s.Reply(res, err, func() { s.Out.Line("Released the claim under fence %s.", args[0]) })
	})
	return cmd
}

func claimsCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "claims [RESOURCE]",
		Short:   "List the claims, or those that overlap a resource",
		Example: "  ruche claims\n  ruche claims path:src/main.go --as bob",
		RunE: s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
			res, err := pages.All(ctx, c.ListClaims, &api.ListClaimsRequest{Resource: cmdline.FirstOr(args, "")})
			table := output.Table{{"FENCE", "AGENT", "SINCE", "RESOURCES", "REASON"}}
			for _, claim := range res.GetClaims() {
				table.Add(claim.Fence, view.AgentInstance(claim.Agent, claim.Instance), output.Time(claim.CreateTime),
					view.ResourceList(claim.Resources), output.Brief(claim.Reason))
			}
			return s.Reply(res, err, func() { s.Out.List(table, "No claims.") })
		}),
	}
}
