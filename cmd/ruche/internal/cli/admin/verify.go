package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

func adminVerifyCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that every node has the same state",
		Long: `Make every node take a digest of its whole state at one log entry, and compare them.
It fails if any differs, and if any node could not be checked. Writes go on meanwhile.`,
		Example: "  ruche admin verify",
	}
	wait := cmd.Flags().Duration("wait", time.Minute, "how long nodes that are running have to answer")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := c.VerifyReplicas(ctx, &api.VerifyReplicasRequest{Wait: durationpb.New(*wait)})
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
		return fmt.Errorf("could not check %s; see: ruche admin status", output.Commas(unchecked))
	case holders[commonest] > len(replicas)/2:
		return fmt.Errorf("the state of %s differs from that of most nodes; stop it, keep its folder for a bug report, "+
			"and replace it with: ruche admin remove, invite and join", output.Commas(odd))
	}
	return errors.New("the states differ, and no majority agrees; stop the nodes, keep every folder, " +
		"and restore the one that you trust (see: ruche admin restore --help)")
}
