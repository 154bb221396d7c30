// Package offline adds --offline to a verb, and then queues the verb's request in the outbox instead of sending it.
// Replaying the outbox is left to "ruche sync".
package offline

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/attach"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/offline/outbox"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// QueuedParent stands for the revision that the caller's last queued write of a key will get.
const QueuedParent = "queued"

// Queueable adds --offline. Its RunE queues a request that is already filled in, or else runs the verb.
func Queueable(s *session.Session, cmd *cobra.Command, who session.Role, req outbox.Request, online session.Verb,
) func(*cobra.Command, []string) error {
	cmd.Flags().BoolVar(&s.Offline, "offline", false, `only queue it in the outbox, for "ruche sync"`)
	cmdline.FromEnvironment(cmd.Flags(), "offline")
	return func(cmd *cobra.Command, args []string) error {
		if !s.Offline {
			return s.Connected(who, online)(cmd, args)
		}
		if s.WasTyped("attach") {
			return refuse.Invalid("--attach needs the cluster, since the outbox holds no files; run this when you are online")
		}
		// With RUCHE_OFFLINE, one script runs both ways.
		if err := s.RefuseTyped("with --offline", "ca", "timeout"); err != nil && s.WasTyped("offline") {
			return err
		}
		return queue(cmd.Context(), s, who, req)
	}
}

func queue(ctx context.Context, s *session.Session, who session.Role, req outbox.Request) error {
	owner, err := offlineOwner(ctx, s, who)
	if err != nil {
		return err
	}
	if err := checkQueueable(req); err != nil {
		return err
	}
	box, err := Outbox(s.Settings)
	if err != nil {
		return err
	}
	// An operator's request must reach this swarm, whichever sync is given.
	switch swarm := wire.Fold(s.Swarm); owner.Agent {
	case "":
		req.GetMeta().Swarm = swarm
	case outbox.Operator:
		req.GetMeta().Swarm = cmp.Or(swarm, wire.DefaultSwarm)
	default:
		req.GetMeta().Swarm = ""
	}
	q, err := box.Add(owner, req, time.Now())
	if err != nil {
		return err
	}
	if q.Rival != nil {
		s.Note("warning: your entry %d has the same parent, so this one will become a conflict; --parent %s would follow it",
			q.Rival.Number, QueuedParent)
	}
	if proto.Size(req) > wire.DefaultBodyBytes {
		s.Note("warning: it is over 1 MiB, which a cluster refuses unless its limit has been raised")
	}
	shown := map[string]any{
		"queued": true, "entry": q.Number, "idempotencyKey": q.Request.GetMeta().GetIdempotencyKey(), "existing": q.Existing,
	}
	return s.Print(shown, func() {
		verb := "Queued"
		if q.Existing {
			verb = "Already queued"
		}
		s.Out.Line("%s as entry %d: %v. The cluster has not seen it; to deliver it, run: %s", verb, q.Number, q.Entry, syncLine(s.Settings))
	})
}

// syncLine carries --swarm only to choose among the saved agents, since each entry names its own.
func syncLine(cfg *settings.Settings) string {
	if cfg.As != "" {
		return cfg.Suggest("sync")
	}
	return cfg.CommandLine([]any{"sync"}, "config", "token-file", "endpoints", "ca")
}

// checkQueueable refuses what no cluster would take, which would otherwise hold up the sync.
func checkQueueable(req outbox.Request) error {
	if proto.Size(req) > wire.MaxRequestBytes {
		return wire.RequestTooLarge()
	}
	if write, ok := req.(interface{ GetKey() string }); ok && write.GetKey() == "" {
		return refuse.Invalid("the key is empty")
	}
	send, ok := req.(*api.SendRequest)
	switch {
	case !ok:
		return nil
	case len(send.To) == 0:
		return refuse.Invalid("the message has no recipient")
	}
	if err := wire.CheckPriority(send.Priority); err != nil {
		return err
	}
	for _, to := range send.To {
		if err := cmdline.CheckName(to[strings.Index(to, ":")+1:]); err != nil {
			return exit.AsInvalid(err)
		}
	}
	return nil
}

// offlineOwner finds out who acts without asking any node.
func offlineOwner(ctx context.Context, s *session.Session, who session.Role) (outbox.Owner, error) {
	token, err := s.GivenToken(ctx)
	if err != nil {
		return outbox.Owner{}, err
	}
	known, _, err := s.CallersContext(ctx, token == "")
	if err != nil {
		return outbox.Owner{}, err
	}
	if token == "" {
		id := known.At(s.GivenEndpoints())
		cluster := known.Clusters[id]
		if cluster == nil {
			return outbox.Owner{}, refuse.Invalid("no token is given and no such cluster is saved, so there is no telling whose this is; " +
				"set RUCHE_TOKEN, or import a context")
		}
		s.ResolveCaller(ctx, id, who)
		token, err = s.SavedToken(cluster, who)
		if err != nil {
			return outbox.Owner{}, err
		}
	}
	owner := outbox.OwnerIn(known, token)
	if owner.Agent == outbox.Operator {
		s.UseRepositorySwarm(ctx, owner.Cluster)
	}
	return owner, nil
}

// Outbox returns the outbox beside the saved context.
func Outbox(cfg *settings.Settings) (outbox.Box, error) {
	path, err := cfg.ContextPath()
	return outbox.Box(filepath.Join(filepath.Dir(path), "outbox")), err
}

// Sendable returns a RunE that sends or queues a request that is already filled in, but for its attachments.
func Sendable(s *session.Session, cmd *cobra.Command, req *api.SendRequest, files *attach.Files) func(*cobra.Command, []string) error {
	return Queueable(s, cmd, session.AnyCaller, req, func(ctx context.Context, c *client.Client, _ []string) error {
		return files.With(ctx, c, s.Bar(), func(attachments []*api.Attachment) error {
			req.Attachments = attachments
			res, err := c.Send(ctx, req)
			return s.Reply(res, err, func() { s.Out.Line("%s%s.", view.Sent(res), view.Replayed(res.Header)) })
		})
	})
}
