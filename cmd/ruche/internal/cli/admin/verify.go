package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

func adminVerifyCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that every node has the same state",
		Long: `Make every node take a digest of its whole state at one log entry, and compare them.
It fails if any differs, and if any node could not be checked. Writes go on meanwhile.

Each node first reads all of its history from disk, which takes as long as it needs. A node
that finds damage stops, and its log says what to do.`,
		Example: "  ruche admin verify",
	}
	wait := cmd.Flags().Duration("wait", time.Minute, "how long nodes that are running may go without progress")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := awaitDigests(ctx, s.Streams, c.VerifyReplicas, *wait)
		if err != nil {
			return err
		}
		err = s.Print(res, func() {
			table := output.Table{{"NODE", "DIGEST"}}
			for _, replica := range res.Replicas {
				table.Add(replica.Node, cmp.Or(replica.Digest, "could not be checked"))
			}
			s.Out.Table(table)
			if res.Agree {
				s.Out.Line("Every node has the same state at log entry %d.", res.Index)
			}
		})
		if res.Agree {
			return err
		}
		return mismatchError(res.Replicas)
	})
	return cmd
}

type verifyCall func(context.Context, *api.VerifyReplicasRequest) (*api.VerifyReplicasResponse, error)

// awaitDigests asks again for as long as the nodes make progress with their checks, and shows how far they have got.
func awaitDigests(ctx context.Context, std *stdio.Streams, verify verifyCall, wait time.Duration) (*api.VerifyReplicasResponse, error) {
	progress := newProgress(ctx, std, "checked", 0)
	defer progress.clear()
	// checked keeps what each node last reported, so that the progress does not go back when one has finished.
	checked, movedAt := map[string]*api.Replica{}, time.Now()
	req := &api.VerifyReplicasRequest{Wait: durationpb.New(min(wait, progressEvery))}
	for {
		res, err := verify(ctx, req)
		if err != nil || !slices.ContainsFunc(res.Replicas, func(r *api.Replica) bool { return r.Digest == "" }) {
			return res, err
		}
		checking := false
		for _, r := range res.Replicas {
			if last := checked[r.Node]; r.Checking && !proto.Equal(r, last) {
				checked[r.Node], movedAt = r, time.Now()
			} else if last != nil && r.Digest != "" {
				last.CheckedBytes = last.ArchiveBytes
			}
			checking = checking || r.Checking
		}
		switch {
		case checking && time.Since(movedAt) < wait:
			req = &api.VerifyReplicasRequest{Index: res.Index, Wait: durationpb.New(min(wait, progressEvery))}
			showChecked(progress, checked)
		case !checking && req.Wait.AsDuration() < wait:
			// The rest are down or behind, and only the coordinator knows which. It ends this call early if they are down.
			req = &api.VerifyReplicasRequest{Index: req.Index, Wait: durationpb.New(wait)}
		default:
			return res, nil
		}
	}
}

func showChecked(p *progress, checked map[string]*api.Replica) {
	p.done, p.total = 0, 0
	for _, r := range checked {
		p.done, p.total = p.done+r.CheckedBytes, p.total+r.ArchiveBytes
	}
	p.show()
}

// mismatchError says what is wrong with replicas that do not all agree.
func mismatchError(replicas []*api.Replica) error {
	holders, commonest := map[string]int{}, ""
	for _, r := range replicas {
		holders[r.Digest]++
		if r.Digest != "" && (commonest == "" || holders[r.Digest] > holders[commonest]) {
			commonest = r.Digest
		}
	}
	var odd, unchecked []string
	for _, r := range replicas {
		if r.Digest == "" {
			unchecked = append(unchecked, r.Node)
		} else if r.Digest != commonest {
			odd = append(odd, r.Node)
		}
	}
	switch {
	case len(odd) == 0:
		return fmt.Errorf("could not check %s; see: ruche admin status, and the log of each, since a node stops if it finds damage",
			output.Commas(unchecked))
	case holders[commonest] > len(replicas)/2:
		return fmt.Errorf("the state of %s differs from that of most nodes; stop it, keep its folder for a bug report, "+
			"and replace it with: ruche admin remove, invite and join", output.Commas(odd))
	}
	return errors.New("the states differ, and no majority agrees; stop the nodes, keep every folder, " +
		"and restore the one that you trust (see: ruche admin restore --help)")
}
