package cli

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/offline/outbox"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/wire"
)

// queuedParent stands for the revision that the caller's last queued write of a key will get.
const queuedParent = "queued"

// queueable adds --offline. Its RunE queues a request that is already filled in, or else runs the verb.
func (a *app) queueable(cmd *cobra.Command, who role, req outbox.Request, online verb) func(*cobra.Command, []string) error {
	cmd.Flags().BoolVar(&a.offline, "offline", false, `only queue it in the outbox, for "ruche sync"`)
	fromEnvironment(cmd.Flags(), "offline")
	return func(cmd *cobra.Command, args []string) error {
		if !a.offline {
			return a.connected(who, online)(cmd, args)
		}
		// With RUCHE_OFFLINE, one script runs both ways.
		if err := a.refuseTyped("with --offline", "ca", "timeout"); err != nil && a.wasTyped("offline") {
			return err
		}
		return a.queue(cmd.Context(), who, req)
	}
}

// parentFlag adds a write's --parent. It leaves the field nil for queuedParent.
func parentFlag(cmd *cobra.Command, parent **uint64) {
	cmd.Flags().Func("parent", "the key's `revision` as you read it, or 0 if it must not exist; "+
		"with --offline, "+queuedParent+" follows your last queued write", func(text string) error {
		n, err := strconv.ParseUint(text, 10, 64)
		if *parent = &n; text == queuedParent {
			*parent = nil
		} else if err != nil {
			return errors.New("it must be a whole number")
		}
		return nil
	})
}

func (a *app) checkParent(parent *uint64) error {
	switch typed := a.wasTyped("parent"); {
	case a.offline && !typed:
		return refuse.Invalid("--parent is missing; give the revision from your continuity export, 0 if the key must not exist, or %s", queuedParent)
	case !a.offline && typed && parent == nil:
		return refuse.Invalid("--parent %s needs --offline", queuedParent)
	}
	return nil
}

func (a *app) box() (outbox.Box, error) {
	path, err := a.contextPath()
	return outbox.Box(filepath.Join(filepath.Dir(path), "outbox")), err
}

func (a *app) queue(ctx context.Context, who role, req outbox.Request) error {
	owner, err := a.offlineOwner(ctx, who)
	if err != nil {
		return err
	}
	if err := checkQueueable(req); err != nil {
		return err
	}
	box, err := a.box()
	if err != nil {
		return err
	}
	// An operator's request must reach this swarm, whichever sync is given.
	switch swarm := wire.Fold(a.swarm); owner.Agent {
	case "":
		req.GetMeta().Swarm = swarm
	case operatorName:
		req.GetMeta().Swarm = cmp.Or(swarm, wire.DefaultSwarm)
	default:
		req.GetMeta().Swarm = ""
	}
	q, err := box.Add(owner, req, time.Now())
	if err != nil {
		return err
	}
	if q.Rival != nil {
		a.note("warning: your entry %d has the same parent, so this one will become a conflict; --parent %s would follow it", q.Rival.Number, queuedParent)
	}
	if proto.Size(req) > wire.DefaultBodyBytes {
		a.note("warning: it is over 1 MiB, which a cluster refuses unless its limit has been raised")
	}
	shown := map[string]any{"queued": true, "entry": q.Number, "idempotencyKey": q.Request.GetMeta().GetIdempotencyKey(), "existing": q.Existing}
	return a.print(shown, func() {
		verb := "Queued"
		if q.Existing {
			verb = "Already queued"
		}
		a.out.Line("%s as entry %d: %v. The cluster has not seen it; to deliver it, run: %s", verb, q.Number, q.Entry, a.syncLine())
	})
}

// syncLine carries --swarm only to choose among the saved agents, since each entry names its own.
func (a *app) syncLine() string {
	if a.as != "" {
		return a.next("sync")
	}
	return a.commandLine([]any{"sync"}, "config", "token-file", "endpoints", "ca")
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
		if err := checkName(to[strings.Index(to, ":")+1:]); err != nil {
			return asInvalid(err)
		}
	}
	return nil
}

// operatorName is no agent's key, since those have a swarm.
const operatorName = "@operator"

func tokenMark(token string) string {
	return secret.HexHash(token)[:16]
}

// offlineOwner finds out who acts without asking any node.
func (a *app) offlineOwner(ctx context.Context, who role) (outbox.Owner, error) {
	token, err := a.givenToken(ctx)
	if err != nil {
		return outbox.Owner{}, err
	}
	var r *repository
	if token == "" {
		r, err = a.followRepository(ctx)
	}
	if err != nil {
		return outbox.Owner{}, err
	}
	known, err := a.loadContext()
	if err != nil {
		return outbox.Owner{}, err
	}
	if r != nil {
		known.Current = r.clusterID
	}
	if token == "" {
		id := known.At(a.givenEndpoints())
		cluster := known.Clusters[id]
		if cluster == nil {
			return outbox.Owner{}, refuse.Invalid("no token is given and no such cluster is saved, so there is no telling whose this is; " +
				"set RUCHE_TOKEN, or import a context")
		}
		a.resolveCaller(ctx, id, who)
		if token, err = a.savedToken(cluster, who); err != nil {
			return outbox.Owner{}, err
		}
	}
	owner := ownerIn(known, token)
	if owner.Agent == operatorName {
		a.useRepositorySwarm(ctx, owner.Cluster)
	}
	return owner, nil
}

func ownerIn(known *contexts.Context, token string) outbox.Owner {
	owner := outbox.Owner{Token: tokenMark(token)}
	// A restored cluster shares its agents' tokens with the one before, so the current one comes last, and wins.
	ids := []string{known.Current}
	for id := range known.Clusters {
		ids = slices.Insert(ids, 0, id)
	}
	for _, id := range ids {
		cluster := known.Clusters[id]
		if cluster == nil {
			continue
		}
		if cluster.OperatorToken == token {
			owner.Cluster, owner.Agent = id, operatorName
		}
		for key, held := range cluster.Agents {
			if held == token {
				owner.Cluster, owner.Agent = id, key
			}
		}
	}
	return owner
}
