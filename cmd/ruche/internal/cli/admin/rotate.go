package admin

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

// silenceTimeout is how long a silent node has to show that it was only slow.
const silenceTimeout = 3 * time.Second

func adminRotateCACmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate-ca",
		Short: "Replace the cluster's CA, so that a removed node's folder opens nothing",
		Long: `Replace the cluster's CA while it goes on serving. Every node must be up. When the
command succeeds, no node accepts the old CA, and every invite and console sign-in
has ended. If it is cut short, the nodes carry on; run it again to wait for them.

It does not change the cluster secret or the operator's token. If the removed node's
machine had either, replace that first.

Clients that trust only the old CA can still connect. Running clients and saved contexts
then change to the new one by themselves. Replace each copy of ca.pem, and then run
this with --finish. After that, a client that still has the old CA fails to connect.`,
		Example: "  ruche admin rotate-ca\n  ruche admin rotate-ca --finish",
	}
	finish := cmd.Flags().Bool("finish", false, "stop serving clients that trust only a replaced CA")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
		if *finish {
			return finishRotation(ctx, s, c)
		}
		return rotateCA(ctx, s, c)
	})
	return cmd
}

func rotateCA(ctx context.Context, s *session.Session, c *client.Client) error {
	if err := checkEveryNodeIsUp(ctx, s, c); err != nil {
		return err
	}
	if _, err := c.RotateCA(ctx, &api.RotateCARequest{}); err != nil {
		return err
	}
	isDone := func(res *api.GetStatusResponse) bool { return res.Coordinator != "" && !res.CaRotating }
	status, err := awaitStatus(ctx, s.Settings, c, isDone)
	if err != nil {
		return err
	}
	if !isDone(status) {
		causes := append([]string{"the nodes carry on by themselves, so run this again to wait for them, or check their logs"}, status.Alarms...)
		return refuse.With(api.ReasonNoCoordinator, "after %v, the CA is still being replaced; %s", s.Timeout, strings.Join(causes, "; "))
	}
	newest, err := awaitNewestCA(ctx, s, c, status.Header)
	if err != nil {
		return err
	}
	var names []string
	for _, n := range status.Nodes {
		names = append(names, n.Name)
	}
	return s.Print(map[string]any{"ca": newest.Certificate, "caHash": newest.Hash, "nodes": names}, func() {
		s.Out.Line("Replaced the CA. The nodes accept only the new one, whose key is on %s.", output.Commas(names))
		showOldCAServed(s)
	})
}

// checkEveryNodeIsUp keeps a rotation from beginning that would only wait. It leaves other refusals to the cluster.
func checkEveryNodeIsUp(ctx context.Context, s *session.Session, c *client.Client) error {
	start := time.Now()
	status, err := awaitStatus(ctx, s.Settings, c, func(res *api.GetStatusResponse) bool {
		return res.Coordinator != "" && (len(blockingNodes(res)) == 0 || time.Since(start) > silenceTimeout)
	})
	if err != nil || len(blockingNodes(status)) == 0 {
		return err
	}
	return refuse.With(api.ReasonUnsafeChange, "every node must be up to be given the new CA, so nothing was changed; first start or remove %s",
		output.Commas(blockingNodes(status)))
}

// blockingNodes names the nodes that are down, if nothing else keeps a rotation from beginning.
func blockingNodes(res *api.GetStatusResponse) (names []string) {
	for _, n := range res.Nodes {
		if n.Role == api.Role_ROLE_UNREACHABLE && !res.CaRotating && res.Level >= 2 {
			names = append(names, n.Name)
		}
	}
	return names
}

// awaitNewestCA returns the last rotation, and saves it in the context. A follower's Describe can lag behind a status.
func awaitNewestCA(ctx context.Context, s *session.Session, c *client.Client, since *api.Header) (*api.CARotation, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	for ; ; sleep.For(ctx, statusPollInterval) {
		res, err := c.Describe(ctx, &api.DescribeRequest{})
		if err != nil {
			return nil, err
		}
		if rotations := res.CaRotations; len(rotations) > 0 && res.Header.GetMembership() >= since.GetMembership() {
			s.SaveRotations(rotations)
			return rotations[len(rotations)-1], nil
		}
	}
}

func finishRotation(ctx context.Context, s *session.Session, c *client.Client) error {
	res, err := c.RotateCA(ctx, &api.RotateCARequest{Finish: true})
	return s.Reply(res, err, func() {
		if res.Changed {
			s.Out.Line("Clients now need the new CA to connect.")
		} else {
			s.Out.Line("No replaced CA is served, so nothing changed.")
		}
	})
}

func showOldCAServed(s *session.Session) {
	s.Out.Line("A client that still trusts the old CA can be deceived by whoever has its key.")
	s.Out.Line("Replace each copy of ca.pem, use each saved context once, and then run: %s", s.Suggest("admin", "rotate-ca", "--finish"))
}

// showRotation adds to a status what is left of a rotation.
func showRotation(s *session.Session, res *api.GetStatusResponse) {
	switch {
	case res.CaRotating:
		s.Out.BlankLine()
		s.Out.Line("The nodes are replacing the CA. To wait for them: %s", s.Suggest("admin", "rotate-ca"))
	case res.OldCaServed:
		s.Out.BlankLine()
		showOldCAServed(s)
	}
}
